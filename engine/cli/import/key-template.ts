/**
 * Key templates, in the syntax of cbimport's `--generate-key`:
 *
 *   %name%  %address.city%  %`a.b`%   a field; backticks quote a name that holds a dot
 *   #UUID#  #MONO_INCR#  #MONO_INCR[100]#   a random id; a counter from 1, or from 100
 *   %%  ##  and, in a field, ``      the character itself
 */
import { randomUUID } from 'node:crypto';
import { InvalidArgumentError } from '../../index.js';
import { BadInputError } from '../errors.js';
import { isJsonObject, memberText, type JsonObject } from '../json-text.js';
import { quoted } from '../output.js';
import type { SourceRecord } from './source-record.js';

const FIELDS_LISTED_MAX: number = 10;

type KeyMaker = (record: SourceRecord) => string;

export interface KeyTemplate {
  /** Gives the key of each record in turn. Counters advance with every call. */
  readonly keyOf: KeyMaker;
  /** The top-level fields that it reads. */
  readonly fields: readonly string[];
}

export function parseKeyTemplate(template: string): KeyTemplate {
  // Outside a field `%%` is a percent sign, so `%a%%b%` is the one field `a%b`, as in cbimport.
  const tokens = template.matchAll(/(%%|##|[^%#]+)|%((?:[^%]|%%)+)%(?!%)|#([^#]+)#|./gs);
  const parts: KeyMaker[] = [];
  const fields: string[] = [];
  let literalLength = 0;
  let varies = false;
  for (const [token, literal, field, generator] of tokens) {
    if (literal !== undefined) {
      const text = literal.replace(/^([%#])\1$/, '$1');
      parts.push(() => text);
      literalLength += text.length;
      continue;
    }
    if (field !== undefined) {
      const name = field.replaceAll('%%', '%');
      parts.push(fieldPart(name));
      fields.push(parsePath(name)[0]!);
    } else if (generator !== undefined) parts.push(generatorPart(generator));
    else throw invalid(`has a ${token} that is never closed; write ${token}${token} for the sign`);
    varies = true;
  }
  if (!varies) {
    throw invalid('would give every record the same key; use %field%, #UUID# or #MONO_INCR#');
  }
  const keyOf: KeyMaker = (record) => {
    const key = parts.reduce((start, part) => start + part(record), '');
    // Such records, like a row of units or of totals, would overwrite one another.
    if (key.length === literalLength)
      throw new BadInputError('every key field is empty', record.line);
    return key;
  };
  return { keyOf, fields };
}

function invalid(reason: string): InvalidArgumentError {
  return new InvalidArgumentError(`--key ${reason}`);
}

function generatorPart(generator: string): KeyMaker {
  if (generator === 'UUID') return () => randomUUID();
  const counter = /^MONO_INCR(?:\[(\d+)\])?$/.exec(generator);
  if (counter === null) {
    throw invalid(`has the unknown generator #${generator}#; use #UUID# or #MONO_INCR#`);
  }
  let next = BigInt(counter[1] ?? 1);
  return () => String(next++);
}

function parsePath(field: string): string[] {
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
  if (inBackticks) throw invalid(`has a backtick that is never closed in %${field}%`);
  if (path.includes('')) throw invalid(`has an empty field name in %${field}%`);
  return path;
}

function fieldPart(field: string): KeyMaker {
  const path = parsePath(field);
  return ({ line, text, fields }) => {
    const names: string[] = [];
    let value: unknown = fields;
    for (const wanted of path) {
      const holder = isJsonObject(value) ? value : {};
      const name = findName(holder, wanted);
      if (name === undefined) throw new BadInputError(missingField(field, holder), line);
      names.push(name);
      value = holder[name];
    }
    if (typeof value === 'number') return names.reduce(memberText, text);
    if (typeof value === 'string' || typeof value === 'boolean') return String(value);
    const kind = value === null ? 'null' : Array.isArray(value) ? 'an array' : 'an object';
    throw new BadInputError(`the key field ${quoted(field)} is ${kind}`, line);
  };
}

/** The member of that name or, failing that, the only one that differs just in letter case. */
function findName(holder: JsonObject, wanted: string): string | undefined {
  if (Object.hasOwn(holder, wanted)) return wanted;
  const alike = Object.keys(holder).filter((name) => name.toLowerCase() === wanted.toLowerCase());
  return alike.length === 1 ? alike[0] : undefined;
}

function missingField(field: string, holder: JsonObject): string {
  const missing = `the key field ${quoted(field)} is missing`;
  if (Object.hasOwn(holder, field)) return `${missing}; quote a name with a dot: %\`${field}\`%`;
  const names = Object.keys(holder);
  if (names.length === 0) return missing;
  const listed = names.slice(0, FIELDS_LISTED_MAX).map(quoted).join(', ');
  return `${missing}; found ${listed}${names.length > FIELDS_LISTED_MAX ? ' and more' : ''}`;
}
