/** Refuses an option that a call would otherwise ignore, and says which was probably meant. */
import { InvalidArgumentError } from '../../format/errors.js';
import { checkOptions } from './arguments.js';

/** Gives the options back, or an empty object if there are none. */
export type OptionsCheck = <Options extends object>(
  options: Options | undefined,
) => Partial<Options>;

/** Every name of `Options`. The compiler keeps such a list complete. */
export type NamesOf<Options> = Record<keyof Options, true>;

/** The SDK takes these on every call, so a program may pass them anywhere. */
export const CALL_OPTION_NAMES: Record<'timeout' | 'parentSpan', true> = {
  timeout: true,
  parentSpan: true,
};

/** What other stores and other Couchbase SDKs call an option, in lower case, and its names here. */
const SYNONYMS: readonly (readonly [RegExp, ...string[]])[] = [
  [/^(?:keep|preserve)(?:ttl|expir)/, 'preserveExpiry'],
  [/ttl|^expir|^(?:ex|exp|exptime|maxage|timetolive)$/, 'expiry', 'maxExpiry'],
  [/^durability$/, 'durabilityLevel'],
  [/^(?:sync|fsync|flush|persist)$/, 'durable'],
  [/^(?:etag|ifmatch|rev|version)$/, 'cas'],
  [/^(?:fields|projection|select)$/, 'project'],
  [/^keysonly$/, 'idsOnly'],
  [/^(?:cursor|from|after)$/, 'since'],
  [/^live$/, 'follow'],
  [/^createparents?$/, 'createPath'],
];
const EDITS_MAX: number = 2;
const SHARED_LETTERS_MIN: number = 4;
const SHOWN_LETTERS_MAX: number = 60;

/**
 * Makes the check for `call`, which refuses every name outside `names`. It also refuses those in
 * `misplaced`, which gives the reason for each, unless the value asks for nothing.
 */
export function optionsCheck(
  call: string,
  names: Readonly<Record<string, true>>,
  misplaced: Readonly<Record<string, string>> = {},
): OptionsCheck {
  const reasons = new Map(Object.entries(misplaced));
  const accepted = new Set(Object.keys(names).filter((name) => !reasons.has(name)));
  return (options) => {
    const given = checkOptions(options);
    if (given !== options) return given;
    for (const name in given) {
      if (accepted.has(name)) continue;
      const reason = reasons.get(name);
      if (reason === undefined) throw unknownOption(call, name, [...accepted]);
      const value: unknown = given[name];
      // An expiry or a CAS of 0 is the same as none.
      if (value !== undefined && value !== 0) throw new InvalidArgumentError(`${name} ${reason}`);
    }
    return given;
  };
}

function unknownOption(call: string, name: string, known: readonly string[]): Error {
  const shown = name.slice(0, SHOWN_LETTERS_MAX);
  const likely = likelyName(shown, known);
  const hint = likely ? `did you mean ${likely}?` : `it accepts ${known.join(', ')}`;
  return new InvalidArgumentError(`${call} has no option ${JSON.stringify(shown)}; ${hint}`);
}

function likelyName(name: string, known: readonly string[]): string | undefined {
  const typed = name.toLowerCase().replace(/[-_ ]/g, '');
  const within = (edits: number): string | undefined =>
    known.find((candidate) => editDistance(typed, candidate.toLowerCase()) <= edits);
  const [, ...synonyms] = SYNONYMS.find(([pattern]) => pattern.test(typed)) ?? [];
  return (
    within(1) ??
    synonyms.find((synonym) => known.includes(synonym)) ??
    (typed.length > 2 * EDITS_MAX ? within(EDITS_MAX) : undefined) ??
    known.find((candidate) => oneContainsOther(typed, candidate.toLowerCase()))
  );
}

function oneContainsOther(a: string, b: string): boolean {
  return Math.min(a.length, b.length) >= SHARED_LETTERS_MIN && (a.includes(b) || b.includes(a));
}

/** The fewest letters to insert, delete, change or swap with a neighbour to turn `a` into `b`. */
function editDistance(a: string, b: string): number {
  const rows: number[][] = [Array.from({ length: b.length + 1 }, (_, column) => column)];
  for (let i = 1; i <= a.length; i++) {
    const above = rows[i - 1]!;
    const row = (rows[i] = [i]);
    for (let j = 1; j <= b.length; j++) {
      const changed = above[j - 1]! + (a[i - 1] === b[j - 1] ? 0 : 1);
      const isSwap = i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      const swapped = isSwap ? rows[i - 2]![j - 2]! + 1 : Infinity;
      row[j] = Math.min(changed, swapped, above[j]! + 1, row[j - 1]! + 1);
    }
  }
  return rows[a.length]![b.length]!;
}
