/**
 * Tells whether bytes are JSON, in one pass that builds no values and does not recurse.
 *
 * Each `…End` function returns the position just past its token, or INVALID.
 */
import { isUtf8 } from 'node:buffer';
import {
  BACKSLASH,
  CLOSE_BRACE,
  CLOSE_BRACKET,
  COLON,
  COMMA,
  DOT,
  MINUS,
  NINE,
  OPEN_BRACE,
  OPEN_BRACKET,
  PLUS,
  QUOTE,
  skipSpace,
  SPACE,
  ZERO,
} from './json-bytes.js';

const INVALID: number = -1;
const LOWER_CASE_BIT: number = 0x20;
const LETTER_E: number = 0x65;
const LETTER_U: number = 0x75;
const SHORT_ESCAPES: Buffer = Buffer.from('"\\/bfnrt');
const LITERALS: readonly Buffer[] = ['true', 'false', 'null'].map((word) => Buffer.from(word));
/** Serves every document of ordinary depth. A deeper one gets a stack of its own. */
const SHALLOW_STACK: Uint8Array = new Uint8Array(256);

/** Whether `bytes` is well-formed UTF-8 whose text `JSON.parse` accepts. */
export function isJson(bytes: Buffer): boolean {
  return followsGrammar(bytes) && isUtf8(bytes);
}

function followsGrammar(text: Buffer): boolean {
  let closers = SHALLOW_STACK;
  let depth = 0;
  let at = skipSpace(text, 0);
  for (;;) {
    if (depth > 0 && closers[depth - 1] === CLOSE_BRACE) at = labelEnd(text, at);
    if (at === INVALID) return false;

    const first = text[at];
    if (first === OPEN_BRACE || first === OPEN_BRACKET) {
      const closer = first === OPEN_BRACE ? CLOSE_BRACE : CLOSE_BRACKET;
      at = skipSpace(text, at + 1);
      if (text[at] !== closer) {
        if (depth === closers.length) closers = doubled(closers);
        closers[depth++] = closer;
        continue;
      }
      at++;
    } else {
      at = scalarEnd(text, at);
      if (at === INVALID) return false;
    }

    at = skipSpace(text, at);
    for (; depth > 0 && text[at] === closers[depth - 1]; depth--) at = skipSpace(text, at + 1);
    if (depth === 0) return at === text.length;
    if (text[at] !== COMMA) return false;
    at = skipSpace(text, at + 1);
  }
}

function doubled(stack: Uint8Array): Uint8Array {
  const larger = new Uint8Array(2 * stack.length);
  larger.set(stack);
  return larger;
}

/** A label is a member's name and colon, with the space after them. */
function labelEnd(text: Buffer, start: number): number {
  const nameEnd = text[start] === QUOTE ? stringEnd(text, start) : INVALID;
  if (nameEnd === INVALID) return INVALID;
  const colon = skipSpace(text, nameEnd);
  return text[colon] === COLON ? skipSpace(text, colon + 1) : INVALID;
}

function scalarEnd(text: Buffer, start: number): number {
  const first = text[start];
  if (first === QUOTE) return stringEnd(text, start);
  if (first === MINUS || isDigit(first)) return numberEnd(text, start);
  for (const literal of LITERALS) {
    if (first !== literal[0]) continue;
    for (let index = 1; index < literal.length; index++) {
      if (text[start + index] !== literal[index]) return INVALID;
    }
    return start + literal.length;
  }
  return INVALID;
}

function stringEnd(text: Buffer, start: number): number {
  const { length } = text;
  for (let at = start + 1; at < length; at++) {
    const byte = text[at]!;
    if (byte === QUOTE) return at + 1;
    if (byte < SPACE) return INVALID;
    if (byte !== BACKSLASH) continue;
    const escape = text[++at];
    if (escape === LETTER_U) {
      for (const last = at + 4; at < last;) if (!isHexDigit(text[++at])) return INVALID;
    } else if (!isShortEscape(escape)) {
      return INVALID;
    }
  }
  return INVALID;
}

function numberEnd(text: Buffer, start: number): number {
  let at = text[start] === MINUS ? start + 1 : start;
  at = text[at] === ZERO ? at + 1 : digitsEnd(text, at);
  if (at !== INVALID && text[at] === DOT) at = digitsEnd(text, at + 1);
  if (at === INVALID || (text[at]! | LOWER_CASE_BIT) !== LETTER_E) return at;
  const sign = text[at + 1];
  return digitsEnd(text, sign === PLUS || sign === MINUS ? at + 2 : at + 1);
}

function digitsEnd(text: Buffer, start: number): number {
  let at = start;
  while (at < text.length && isDigit(text[at])) at++;
  return at === start ? INVALID : at;
}

function isDigit(byte: number | undefined): boolean {
  return byte !== undefined && byte >= ZERO && byte <= NINE;
}

function isHexDigit(byte: number | undefined): boolean {
  const lower = (byte ?? 0) | LOWER_CASE_BIT;
  return isDigit(byte) || (lower >= 0x61 && lower <= 0x66);
}

function isShortEscape(byte: number | undefined): boolean {
  for (const escape of SHORT_ESCAPES) if (byte === escape) return true;
  return false;
}
