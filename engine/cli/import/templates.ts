/**
 * Templates for keys and collections, in the syntax of cbimport's `--generate-key`:
 *
 *   %name%  %address.city%  %`a.b`%   a field; backticks quote a name that holds a dot
 *   #UUID#  #MONO_INCR#  #MONO_INCR[100]#   a random id; a counter from 1, or from 100
 *   %%  ##  and, in a field, ``      the character itself
 */
import { randomUUID } from 'node:crypto';
import { InvalidArgumentError } from '../../index.js';
import { DEFAULT_NAME } from '../../store/index.js';
import { checkedPath, parseCollectionPath, type CollectionPath } from '../collection-path.js';
import { BadInputError } from '../errors.js';
import { isJsonObject, memberText, type JsonObject } from '../json-text.js';
import { quoted } from '../output.js';
import type { SourceRecord } from './source-record.js';

const FIELDS_LISTED_MAX: number = 10;
const FIELDS_OFFERED_MAX: number = 3;

/** Outside a field `%%` is a percent sign, so `%a%%b%` is the one field `a%b`, as in cbimport. */
const TOKEN: RegExp = /(%%|##|\.|[^%#.]+)|%((?:[^%]|%%)+)%(?!%)|#([^#]+)#|./gs;

/** What a template makes, which is also the name of its flag. */
type Purpose = 'key' | 'collection';

/** `index` counts the records before this one. */
type Maker<Result> = (record: SourceRecord, index: number) => Result;

export interface Template<Result> {
  readonly make: Maker<Result>;
  /** The top-level fields that it reads. */
  readonly fields: readonly string[];
}

interface Part extends Template<string> {
  /** Its text, if that is the same for every record. */
  readonly literal?: string;
}

export function parseKeyTemplate(template: string): Template<string> {
  const parts = partsOf(template, 'key');
  if (parts.every(({ literal }) => literal !== undefined)) {
    throw invalid(
      'key',
      'would give every record the same key; use %field%, #UUID# or #MONO_INCR#',
    );
  }
  const literalLength = parts.reduce((length, { literal = '' }) => length + literal.length, 0);
  const make: Maker<string> = (record, index) => {
    const key = textOf(parts, record, index);
    // Such records, like a row of units, would overwrite one another.
    if (key.length === literalLength) throw new BadInputError('every key field is empty');
    return key;
  };
  return { make, fields: parts.flatMap(({ fields }) => fields) };
}

/** A collection's name may hold a `%`, so only a pair of them makes a template. */
export function parseCollectionTemplate(text: string): CollectionPath | Template<CollectionPath> {
  if (!/%.*%/s.test(text)) return parseCollectionPath(text);
  const parts = partsOf(text, 'collection');
  // Only the template's own dot ends the scope's name. One in a field's value makes a bad name.
  const dot = parts.findIndex(({ literal }) => literal === '.');
  const [scope, name] = [parts.slice(0, Math.max(dot, 0)), parts.slice(dot + 1)];
  if (parts.every(({ literal }) => literal !== undefined)) {
    return parseCollectionPath(parts.map(({ literal }) => literal).join(''));
  }
  const make: Maker<CollectionPath> = (record, index) =>
    checkedPath(
      dot === -1 ? DEFAULT_NAME : textOf(scope, record, index),
      textOf(name, record, index),
    );
  return { make, fields: parts.flatMap(({ fields }) => fields) };
}

function textOf(parts: readonly Part[], record: SourceRecord, index: number): string {
  return parts.reduce((start, { make }) => start + make(record, index), '');
}

function partsOf(template: string, purpose: Purpose): Part[] {
  return [...template.matchAll(TOKEN)].map(([token, text, field, generator]): Part => {
    if (field !== undefined) return fieldPart(field.replaceAll('%%', '%'), purpose);
    if (generator !== undefined) return { make: generatorOf(generator, purpose), fields: [] };
    if (text === undefined) {
      throw invalid(
        purpose,
        `has a ${token} that is never closed; write ${token}${token} for the sign`,
      );
    }
    const literal = text.replace(/^([%#])\1$/, '$1');
    return { make: () => literal, fields: [], literal };
  });
}

function invalid(purpose: Purpose, reason: string): InvalidArgumentError {
  return new InvalidArgumentError(`--${purpose} ${reason}`);
}

function generatorOf(generator: string, purpose: Purpose): Maker<string> {
  if (purpose === 'collection') throw invalid(purpose, `takes fields, but not #${generator}#`);
  if (generator === 'UUID') return () => randomUUID();
  const counter = /^MONO_INCR(?:\[(\d+)\])?$/.exec(generator);
  if (counter === null) {
    throw invalid(purpose, `has the unknown generator #${generator}#; use #UUID# or #MONO_INCR#`);
  }
  const first = BigInt(counter[1] ?? 1);
  return (_, index) => String(first + BigInt(index));
}

function parsePath(field: string, purpose: Purpose): string[] {
  const path: string[] = [];
  let name = '';
  let inBackticks = false;
  for (const [token] of field.matchAll(/``|./gs)) {
    if (token === '`') inBackticks = !inBackticks;
    else if (token === '.' && !inBackticks) {
      path.push(name);
      name = '';
    } else name += token === '``' ? '`' : token;
  }
  path.push(name);
  if (inBackticks) throw invalid(purpose, `has a backtick that is never closed in %${field}%`);
  if (path.includes('')) throw invalid(purpose, `has an empty field name in %${field}%`);
  return path;
}

function fieldPart(field: string, purpose: Purpose): Part {
  const path = parsePath(field, purpose);
  const label = `the ${purpose} field ${quoted(field)}`;
  const make: Maker<string> = ({ text, fields }) => {
    const names: string[] = [];
    let value: unknown = fields;
    for (const wanted of path) {
      const holder = isJsonObject(value) ? value : {};
      const name = findName(holder, wanted);
      if (name === undefined) throw new BadInputError(missingField(label, field, holder));
      names.push(name);
      value = holder[name];
    }
    if (typeof value === 'number') return names.reduce(memberText, text);
    if (typeof value === 'string' || typeof value === 'boolean') return String(value);
    const kind = value === null ? 'null' : Array.isArray(value) ? 'an array' : 'an object';
    const inner = innerFields(value, names).slice(0, FIELDS_OFFERED_MAX);
    const offer =
      inner.length === 0 ? '' : `; name a field inside it, such as ${inner.join(' or ')}`;
    throw new BadInputError(`${label} is ${kind}${offer}`);
  };
  return { make, fields: [path[0]!] };
}

/** The fields at or below `path` that a template can use, spelled as it would name them. */
function innerFields(value: unknown, path: readonly string[]): string[] {
  if (typeof value !== 'object') return [`%${path.map(spellingOf).join('.')}%`];
  if (!isJsonObject(value)) return [];
  return Object.keys(value)
    .slice(0, FIELDS_LISTED_MAX)
    .flatMap((name) => innerFields(value[name], [...path, name]));
}

function spellingOf(name: string): string {
  const escaped = name.replace(/[%`]/g, '$&$&');
  return name.includes('.') ? `\`${escaped}\`` : escaped;
}

/** The member of that name or, failing that, the only one that differs just in letter case. */
function findName(holder: JsonObject, wanted: string): string | undefined {
  if (Object.hasOwn(holder, wanted)) return wanted;
  const alike = Object.keys(holder).filter((name) => name.toLowerCase() === wanted.toLowerCase());
  return alike.length === 1 ? alike[0] : undefined;
}

function missingField(label: string, field: string, holder: JsonObject): string {
  const missing = `${label} is missing`;
  if (Object.hasOwn(holder, field)) return `${missing}; quote a name with a dot: %\`${field}\`%`;
  const names = Object.keys(holder);
  if (names.length === 0) return missing;
  const listed = names.slice(0, FIELDS_LISTED_MAX).map(quoted).join(', ');
  return `${missing}; found ${listed}${names.length > FIELDS_LISTED_MAX ? ' and more' : ''}`;
}
