/**
 * JSON text can hold numbers that JavaScript rounds, such as 9007199254740993. The calls that parse
 * stored text and then replace or remove it use these functions, so that no digit is lost unnoticed.
 */
import { DecodingFailureError, EncodingFailureError } from '../../format/errors.js';
import type { Step } from '../subdoc/path.js';
import { placeOf, unwritable } from './json-encoding.js';

/** Matches the start of every number but a short integer, and may match within a string too. */
const UNUSUAL_NUMBER: RegExp = /(?:^|[\s:,[])(?:-0|-?\d{16}|-?\d{1,15}[.eE])/;
/** One pattern for a whole string could overflow the matcher's stack, so quotes are counted. */
const TOKEN: RegExp = /\\.|"|-?\d[\d.eE+-]*/g;
const SHOWN_DIGITS_MAX: number = 40;

/** The same place in three parsed documents. */
interface Versions {
  after: unknown;
  before: unknown;
  /** As `before`, with the stored text of each number in its place. */
  spelling: unknown;
}

/**
 * Gives `after`, an edited version of `before`, with each number that has kept its place and its
 * value spelt as in `before`. It throws if a rounded number cannot be traced to its digits.
 */
export function keepDigits(before: string, after: string): string {
  if (!UNUSUAL_NUMBER.test(before)) return after;
  const spellings = numbersIn(before);
  if (spellings.every((spelling) => spelling === `${Number(spelling)}`)) return after;
  const rounded = new Map(spellings.filter(isRounded).map((text) => [Number(text), text]));
  // Where several stored numbers round alike, nothing shows which of them stands where afterwards.
  const isAmbiguous = (text: string): boolean =>
    exactValueOf(rounded.get(Number(text)) ?? text) !== exactValueOf(text);
  const ambiguous = new Set(spellings.filter(isAmbiguous).map(Number));
  const steps: Step[] = [];

  const write = (versions: Versions): string => {
    const value = versions.after;
    if (typeof value === 'number') {
      if (value === versions.before && !ambiguous.has(value)) return versions.spelling as string;
      if (rounded.has(value)) throw untraceable(steps, rounded.get(value)!);
    }
    if (typeof value !== 'object' || value === null) return JSON.stringify(value);
    const isArray = Array.isArray(value);
    const items = Object.keys(value).map((name) => {
      steps.push(isArray ? Number(name) : name);
      const text = write(versionsAt(versions, name));
      steps.pop();
      return isArray ? text : `${JSON.stringify(name)}:${text}`;
    });
    return isArray ? `[${items.join()}]` : `{${items.join()}}`;
  };
  const versions = {
    after: JSON.parse(after),
    before: JSON.parse(before),
    spelling: JSON.parse(replaceNumbers(before, (text) => `"${text}"`)),
  };
  try {
    return write(versions);
  } catch (error) {
    throw error instanceof RangeError ? unwritable(error) : error;
  }
}

/** For text that is about to be removed from the store, so must be handed over in full. */
export function checkExact(text: string, title: string): void {
  const rounded = UNUSUAL_NUMBER.test(text) ? numbersIn(text).find(isRounded) : undefined;
  if (rounded === undefined) return;
  throw new DecodingFailureError(
    `${title} holds ${shown(rounded)}, which JavaScript would round: read the document with a RawJsonTranscoder, and take the item out with the removeAt of a list`,
  );
}

/** Parses text for comparisons. A number that would be rounded becomes `{}`, which equals nothing. */
export function parseForComparing(text: string): unknown {
  if (!UNUSUAL_NUMBER.test(text)) return JSON.parse(text);
  return JSON.parse(replaceNumbers(text, (number) => (isRounded(number) ? '{}' : number)));
}

function replaceNumbers(json: string, replace: (number: string) => string): string {
  let isInString = false;
  return json.replace(TOKEN, (token) => {
    if (token === '"') isInString = !isInString;
    return isInString || token === '"' ? token : replace(token);
  });
}

function numbersIn(json: string): string[] {
  const numbers: string[] = [];
  replaceNumbers(json, (number) => {
    numbers.push(number);
    return '';
  });
  return numbers;
}

/** Whether parsing the number and writing it again would give another value. */
function isRounded(text: string): boolean {
  const rewritten = `${Number(text)}`;
  return rewritten !== text && exactValueOf(rewritten) !== exactValueOf(text);
}

/** The same for all spellings of one magnitude, such as 1.50, 1.5 and 15e-1. */
function exactValueOf(text: string): string {
  const parts = /^-?(\d+)\.?(\d*)(?:e(.+))?$/i.exec(text);
  if (parts === null) return text;
  const [, whole = '', fraction = '', exponent = '0'] = parts;
  const significant = /[1-9](?:\d*[1-9])?/.exec(whole + fraction);
  if (significant === null) return '0';
  return `0.${significant[0]}e${whole.length - significant.index + Number(exponent)}`;
}

function versionsAt({ after, before, spelling }: Versions, name: string): Versions {
  // An array's length is an own property too, and no part of its JSON.
  const isShared =
    typeof before === 'object' &&
    before !== null &&
    Array.isArray(before) === Array.isArray(after) &&
    Object.hasOwn(before, name);
  const at = (parent: unknown): unknown => (parent as Record<string, unknown>)[name];
  return isShared
    ? { after: at(after), before: at(before), spelling: at(spelling) }
    : { after: at(after), before: undefined, spelling: undefined };
}

function untraceable(steps: readonly Step[], digits: string): EncodingFailureError {
  return new EncodingFailureError(
    `${placeOf(steps)} may be the stored ${shown(digits)}, which JavaScript has rounded to ${Number(digits)}: change this document with mutateIn or a RawJsonTranscoder`,
  );
}

function shown(digits: string): string {
  return digits.length > SHOWN_DIGITS_MAX ? `${digits.slice(0, SHOWN_DIGITS_MAX)}…` : digits;
}
