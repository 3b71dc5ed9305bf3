/** The path grammar: names joined by dots, and indexes in brackets, which may follow a dot too. */
import { PathInvalidError, PathTooBigError } from '../../format/subdoc-errors.js';
import { LEVELS_MAX } from './limits.js';

/** A member's name, with no quoting or escapes left in it, or an element's index. */
export type Step = string | number;

export interface Path {
  /** As the caller wrote it, for messages. */
  text: string;
  steps: readonly Step[];
}

/** The index of an array's last element. */
export const LAST: number = -1;
export const ROOT: Path = { text: '', steps: [] };

const SHOWN_LENGTH_MAX: number = 100;
const INDEX: RegExp = /^(?:\d+|-1)$/;
const ESCAPES: ReadonlyMap<string | undefined, string> = new Map(
  [...'"\\/bfnrt'].map((letter) => [letter, JSON.parse(`"\\${letter}"`) as string]),
);

export function parsePath(text: string): Path {
  if (!text.isWellFormed()) throw malformed(text, 'it contains a lone surrogate');
  const steps: Step[] = [];
  for (let at = 0; at < text.length;) {
    if (text[at] === '[') at = readIndex(text, at + 1, steps);
    else if (at === 0) at = readName(text, at, steps);
    else if (text.startsWith('.[', at)) at = readIndex(text, at + 2, steps);
    else if (text[at] === '.') at = readName(text, at + 1, steps);
    else throw malformed(text, 'only "." or "[" may follow an index');
  }
  if (steps.length >= LEVELS_MAX) {
    throw new PathTooBigError(
      `${showPath(text)} has ${steps.length} components, and a path may have ${LEVELS_MAX - 1}`,
    );
  }
  return { text, steps };
}

/** The path of one of the root's own items, whose name may be any string. */
export function pathTo(step: Step): Path {
  return { text: typeof step === 'number' ? `[${step}]` : step, steps: [step] };
}

export function showPath(text: string): string {
  const shown = text.length > SHOWN_LENGTH_MAX ? `${text.slice(0, SHOWN_LENGTH_MAX)}…` : text;
  return `path ${JSON.stringify(shown)}`;
}

/** For messages: the path that has these steps, as a caller would write it. */
export function showSteps(steps: readonly Step[]): string {
  const parts = steps.map((step, index) => {
    if (typeof step === 'number') return `[${step}]`;
    const name = step.replaceAll('`', '``');
    return `${index === 0 ? '' : '.'}${/[.[\]]/.test(name) ? `\`${name}\`` : name}`;
  });
  return showPath(parts.join(''));
}

export function malformed(text: string, reason: string): PathInvalidError {
  return new PathInvalidError(`${showPath(text)} is invalid: ${reason}`);
}

function readIndex(text: string, start: number, steps: Step[]): number {
  const end = text.indexOf(']', start);
  if (end === -1) throw malformed(text, 'a bracket is not closed');
  const digits = text.slice(start, end);
  if (!INDEX.test(digits)) throw malformed(text, 'an index must be a whole number from -1 up');
  steps.push(Number(digits));
  return end + 1;
}

function readName(text: string, start: number, steps: Step[]): number {
  let name = '';
  let isQuoted = false;
  let at = start;
  for (; at < text.length; at++) {
    const character = text[at]!;
    if (!isQuoted && (character === '.' || character === '[')) break;
    if (character === '`') {
      if (text[at + 1] === '`') name += text[++at];
      else isQuoted = !isQuoted;
    } else if (character === '\\') {
      const escaped = ESCAPES.get(text[++at]);
      if (escaped === undefined) throw malformed(text, 'a backslash must precede one of "\\/bfnrt');
      name += escaped;
    } else if (character === '"' || character < ' ') {
      throw malformed(text, 'a double quote or a control character must be escaped as in JSON');
    } else if (character === ']' && !isQuoted) {
      throw malformed(text, 'a name that contains "]" must be in backticks');
    } else {
      name += character;
    }
  }
  if (isQuoted) throw malformed(text, 'a backtick is not closed');
  if (name === '') throw malformed(text, 'a name is empty');
  steps.push(name);
  return at;
}
