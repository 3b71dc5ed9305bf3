/** Writes a decoded value as JSON, and refuses what `JSON.stringify` would silently lose. */
import { BadInputError } from '../errors.js';

/** Hears of each value whose content is kept but whose type is not. */
export type OnChange = (change: string) => void;

export function exactJson(value: unknown, onChange: OnChange): string {
  if (value === null || typeof value === 'string' || typeof value === 'boolean') {
    return JSON.stringify(value);
  }
  if (Number.isFinite(value)) return String(value);
  if (typeof value === 'bigint') {
    onChange('a BigInt becomes a JSON number with all its digits');
    return String(value);
  }
  if (value instanceof Date && !Number.isNaN(value.getTime())) {
    onChange('a Date becomes an ISO 8601 string');
    return JSON.stringify(value);
  }
  if (Array.isArray(value)) return `[${value.map((item) => exactJson(item, onChange)).join()}]`;
  if (value instanceof Map && [...value.keys()].every((name) => typeof name === 'string')) {
    onChange('a Map becomes an object');
    return objectJson([...value], onChange);
  }
  if (typeof value === 'object' && Object.getPrototypeOf(value) === Object.prototype) {
    return objectJson(Object.entries(value), onChange);
  }
  const what = typeof value === 'object' ? `its ${value.constructor.name}` : String(value);
  throw new BadInputError(`JSON has no form for ${what}`);
}

function objectJson(members: readonly [string, unknown][], onChange: OnChange): string {
  const texts: string[] = [];
  for (const [name, value] of members) {
    if (value === undefined) onChange('an undefined member is left out');
    else texts.push(`${JSON.stringify(name)}:${exactJson(value, onChange)}`);
  }
  return `{${texts.join()}}`;
}
