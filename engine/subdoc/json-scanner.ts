/**
 * Moves through JSON text without building values. The text must be valid, as the datatype of a
 * stored body says it is, so only quotes and brackets are looked at.
 */
import { PathTooDeepError } from '../../format/subdoc-errors.js';
import {
  BACKSLASH,
  CLOSE_BRACE,
  CLOSE_BRACKET,
  COMMA,
  isSpace,
  OPEN_BRACE,
  OPEN_BRACKET,
  QUOTE,
  skipSpace,
  SPACE,
} from './json-bytes.js';
import { LEVELS_MAX } from './limits.js';

const TOO_DEEP: number = -1;
/** A native search for the closing quote pays only once a string has proved this long. */
const SHORT_STRING_BYTES: number = 48;

export function isContainer(first: number | undefined): boolean {
  return first === OPEN_BRACE || first === OPEN_BRACKET;
}

/** The position just past the last byte before `end` that is not white space. */
export function backOverSpace(text: Buffer, end: number): number {
  while (isSpace(text[end - 1])) end--;
  return end;
}

/** Whether the container that `text` starts with would be too deep if it stood at `level`. */
export function isTooDeep(text: Buffer, level: number): boolean {
  return containerEnd(text, 0, level) === TOO_DEEP;
}

/** The position just past the value that begins at `start` and stands at `level`. */
export function valueEnd(text: Buffer, start: number, level: number): number {
  const first = text[start];
  if (first === QUOTE) return stringEnd(text, start);
  if (!isContainer(first)) return wordEnd(text, start);
  const end = containerEnd(text, start, level);
  if (end === TOO_DEEP) throw tooDeep();
  return end;
}

export function tooDeep(): PathTooDeepError {
  return new PathTooDeepError(`the document is nested beyond ${LEVELS_MAX} levels`);
}

export function isCloser(byte: number | undefined): boolean {
  return byte === CLOSE_BRACE || byte === CLOSE_BRACKET;
}

function containerEnd(text: Buffer, start: number, level: number): number {
  const { length } = text;
  let unclosed = 0;
  for (let at = start; at < length; at++) {
    const byte = text[at];
    if (byte === QUOTE) {
      at = stringEnd(text, at) - 1;
    } else if (isContainer(byte)) {
      const isFull = level + unclosed++ >= LEVELS_MAX;
      if (isFull && !isCloser(text[skipSpace(text, at + 1)])) return TOO_DEEP;
    } else if (isCloser(byte) && --unclosed === 0) {
      return at + 1;
    }
  }
  return length;
}

export function stringEnd(text: Buffer, start: number): number {
  for (let at = start + 1; ;) {
    for (const stop = Math.min(at + SHORT_STRING_BYTES, text.length); at < stop; at++) {
      if (text[at] === QUOTE) return at + 1;
      if (text[at] === BACKSLASH) at++;
    }
    const quote = text.indexOf(QUOTE, at);
    if (quote === -1) return text.length;
    let backslashes = 0;
    while (text[quote - 1 - backslashes] === BACKSLASH) backslashes++;
    at = quote + 1;
    if (backslashes % 2 === 0) return at;
  }
}

/** A word is a number, `true`, `false` or `null`. */
function wordEnd(text: Buffer, at: number): number {
  while (at < text.length && text[at]! > SPACE && text[at] !== COMMA && !isCloser(text[at])) at++;
  return at;
}
