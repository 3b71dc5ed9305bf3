/** Checks on what callers pass. Each names the argument, what it must be, and what it was. */
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { inspect, types } from 'node:util';
import { InvalidArgumentError, InvalidDurabilityLevel } from '../../format/errors.js';
import { EXPIRY_MAX } from '../../format/limits.js';
import { DEFAULT_NAME, DurabilityLevel } from '../store/index.js';

/** A document's version. Pass it back to make a write conditional. It is a decimal string. */
export type Cas = string;
/** A CAS in any of the SDK's forms: decimal text, or eight little-endian bytes. */
export type CasInput = Cas | Buffer;

const NO_OPTIONS: object = Object.freeze({});
const CAS_LIMIT: bigint = 2n ** 64n;
/** Couchbase reads any smaller number as a duration, so the SDK has no earlier date. */
const EXPIRY_DATE_SECONDS_MIN: number = 30 * 86_400;
const EXPIRY_SECONDS_SUSPECT: number = 50 * 365 * 86_400;
/** Taken as a path, a connection string would make a new store in a folder called "couchbase:". */
const URL_START: RegExp = /^[a-z][a-z\d+.-]+:\/\//i;

let hasWarnedOfExpiry: boolean = false;

export function show(value: unknown): string {
  return inspect(value, {
    depth: 0,
    maxArrayLength: 4,
    maxStringLength: 60,
    breakLength: Infinity,
  });
}

/** `Object` for a plain object or an ordinary instance, and else such as `Map`, in any realm. */
export function tagOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice('[object '.length, -1);
}

export function invalid(name: string, expected: string, value: unknown): InvalidArgumentError {
  return new InvalidArgumentError(`${name} must be ${expected}, not ${show(value)}`);
}

/** Checks the type alone. `optionsCheck` checks the names too. */
export function checkOptions<Options extends object>(
  options: Options | undefined,
): Partial<Options> {
  if (options === undefined || options === null) return NO_OPTIONS;
  // A Date, a Map or a promise has no names to check, and would pass for no options at all.
  if (options.constructor === Object || tagOf(options) === 'Object') return options;
  throw invalid('options', 'an object', options);
}

export function checkInteger(name: string, value: number, min: number, max: number): number {
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  throw invalid(name, `a whole number from ${min} to ${max}`, value);
}

export function checkBoolean(
  name: string,
  value: boolean | undefined,
  otherwise: boolean,
): boolean {
  if (value === undefined) return otherwise;
  if (typeof value !== 'boolean') throw invalid(name, 'true or false', value);
  return value;
}

export function checkMilliseconds(name: string, value: number): number {
  if (typeof value === 'number' && value >= 0) return value;
  throw invalid(name, 'a number of milliseconds', value);
}

export function checkMode(mode: number | undefined): number | undefined {
  if (mode === undefined) return undefined;
  // Decimal 600 and 640 are over the limit, so they are not taken for what they look like.
  if (Number.isInteger(mode) && mode >= 0o600 && mode <= 0o777) return mode;
  throw invalid('mode', 'octal permissions that let the owner read and write, such as 0o640', mode);
}

export function checkCallback<Callback>(
  name: string,
  value: Callback | undefined,
): Callback | undefined {
  if (value === undefined || typeof value === 'function') return value;
  throw invalid(name, 'a function', value);
}

export function checkSignal(signal: AbortSignal | undefined): AbortSignal | undefined {
  if (signal === undefined || signal instanceof AbortSignal) return signal;
  throw invalid('signal', 'an AbortSignal', signal);
}

/** The absolute path, which stays right if the process changes directory. */
export function checkFolder(folder: string | URL): string {
  const path = folder instanceof URL ? pathOf(folder) : folder;
  if (path === ':memory:')
    throw new InvalidArgumentError(
      "a store is always in a folder, and ':memory:' would make one of that name: use openTemporary() for a store that goes when it is closed",
    );
  if (typeof path === 'string' && path !== '' && !path.includes('\0') && !URL_START.test(path)) {
    return resolve(path);
  }
  throw invalid('the folder', 'a path', folder instanceof URL ? folder.href : folder);
}

function pathOf(url: URL): string | undefined {
  try {
    return fileURLToPath(url);
  } catch {
    return undefined;
  }
}

/** Splits `'scope.collection'`. A name alone is in the default scope. */
export function checkCollectionPath(name: string, path: string): [scope: string, name: string] {
  const [first, second, ...rest] = typeof path === 'string' ? path.split('.') : [];
  if (first === undefined || rest.length > 0) {
    throw invalid(name, "'scope.collection' or 'collection'", path);
  }
  return second === undefined ? [DEFAULT_NAME, first] : [first, second];
}

export function checkDurabilityLevel(level: DurabilityLevel): DurabilityLevel {
  if (typeof level === 'number' && DurabilityLevel[level] !== undefined) return level;
  throw new InvalidDurabilityLevel(
    `${show(level)} is not a durability level: use DurabilityLevel.None, Majority, MajorityAndPersistOnMaster or PersistToMajority`,
  );
}

/** The CAS in canonical decimal, or undefined for "do not check", which 0 means too. */
export function checkCas(cas: CasInput | undefined): Cas | undefined {
  if (cas === undefined) return undefined;
  if (typeof cas === 'string' && /^[1-9]\d{0,18}$/.test(cas)) return cas;
  let value: bigint = CAS_LIMIT;
  if (typeof cas === 'string' && /^\d{1,20}$/.test(cas)) value = BigInt(cas);
  else if (Buffer.isBuffer(cas) && cas.length === 8) value = cas.readBigUInt64LE();
  else if ((cas as unknown) === 0) value = 0n;
  if (value >= CAS_LIMIT) throw invalid('cas', 'the cas of an earlier result', cas);
  return value === 0n ? undefined : `${value}`;
}

/** Turns seconds from now, or a Date, into Unix seconds. 0 means never. */
export function checkExpiry(expiry: number | Date | undefined, nowSeconds: () => number): number {
  if (expiry === undefined || expiry === 0) return 0;
  if (typeof expiry !== 'number' && types.isDate(expiry)) {
    const seconds = Math.floor(expiry.getTime() / 1000);
    if (seconds === EXPIRY_DATE_SECONDS_MIN) return 0;
    if (seconds > EXPIRY_DATE_SECONDS_MIN && seconds <= EXPIRY_MAX) return seconds;
    throw invalid('expiry', 'a date from 1970-01-31 to 2106-02-07', expiry);
  }
  // A fraction rounds up, so that a short life never turns into an endless one.
  const seconds = typeof expiry === 'number' && expiry > 0 ? nowSeconds() + Math.ceil(expiry) : NaN;
  if (!(seconds <= EXPIRY_MAX)) {
    throw invalid('expiry', 'a Date, or seconds from now that end before 2106-02-07', expiry);
  }
  if (expiry > EXPIRY_SECONDS_SUSPECT && !hasWarnedOfExpiry) {
    hasWarnedOfExpiry = true;
    process.emitWarning(
      `an expiry of ${expiry} means that many seconds from now, which is over 50 years; for a point in time, pass a Date`,
    );
  }
  return seconds;
}
