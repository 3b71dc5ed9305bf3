/**
 * A transcoder for values that JSON alone would change. Each stands in the document in a plain form, so
 * indexes and paths still find it, and one more member says which places have which type.
 */
import { types } from 'node:util';
import { EncodingFailureError } from '../../format/errors.js';
import { tagOf } from './arguments.js';
import { toJson } from './json-encoding.js';
import {
  bytesOf,
  decodeByDefault,
  DefaultTranscoder,
  JSON_FLAGS,
  type Transcoder,
} from './transcoders.js';

/** Every SDK reads it as JSON. Only a document with these flags has types, whatever its members are called. */
export const TYPED_FLAGS: number = JSON_FLAGS | 0x100;
/** A member of the value's own with such a name is stored with one more `$`. */
const RESERVED_NAME: RegExp = /^\$+(?:types|value)$/;

/** A type's name, or a Map or a Set with the types among its items, or the types among a value's members. */
type Types = keyof typeof REVIVERS | ['Map' | 'Set', Types?] | { [name: string]: Types };

interface Flattened {
  plain: unknown;
  types?: Types;
}

const REVIVERS = {
  Date: (text: string): Date => new Date(text),
  BigInt,
  Number,
  Buffer: (text: string): Buffer => Buffer.from(text, 'base64'),
  Uint8Array: (text: string): Uint8Array => new Uint8Array(Buffer.from(text, 'base64')),
  ArrayBuffer: (text: string): ArrayBuffer => new Uint8Array(Buffer.from(text, 'base64')).buffer,
} as const;

/** Like the default transcoder, and it also keeps a Date, a BigInt, a Map, a Set, bytes, NaN and the infinities, at any depth. */
export class StructuredTranscoder implements Transcoder {
  encode(value: unknown): [Buffer, number] {
    const { plain, types: $types } = Buffer.isBuffer(value)
      ? { plain: value }
      : flatten(value, new Set());
    if ($types === undefined) return new DefaultTranscoder().encode(plain);
    const members =
      tagOf(plain) === 'Object'
        ? renamed(plain as object, (name) => `$${name}`)
        : { $value: plain };
    const document = { ...members, $types };
    return [Buffer.from(toJson(document)), TYPED_FLAGS];
  }

  decode(bytes: Buffer, flags: number): unknown {
    if (flags !== TYPED_FLAGS) return decodeByDefault(bytes, flags);
    const { $types, ...members } = JSON.parse(bytes.toString()) as {
      $types?: Types;
      $value?: unknown;
    };
    const plain = '$value' in members ? members.$value : renamed(members, (name) => name.slice(1));
    return revive(plain, $types);
  }
}

/** Indexes and the reads of other transcoders see a number, unless that would lose digits. */
export function plainBigInt(value: bigint): number | string {
  return Number.isSafeInteger(Number(value)) ? Number(value) : `${value}`;
}

function renamed(members: object, rename: (reserved: string) => string): object {
  return Object.fromEntries(
    Object.entries(members).map(([name, member]) => [
      RESERVED_NAME.test(name) ? rename(name) : name,
      member,
    ]),
  );
}

/** What has none of those types in it stays as it is, for JSON to write or to refuse. */
function flatten(value: unknown, ancestors: Set<object>): Flattened {
  if (typeof value === 'bigint') return { plain: plainBigInt(value), types: 'BigInt' };
  if (typeof value === 'number' && !Number.isFinite(value))
    return { plain: `${value}`, types: 'Number' };
  if (typeof value !== 'object' || value === null) return { plain: value };
  if (types.isDate(value)) return { plain: value.toJSON() ?? `${value}`, types: 'Date' };
  const bytes = bytesOf(value);
  if (bytes !== undefined) {
    const kind =
      bytes === value ? 'Buffer' : types.isUint8Array(value) ? 'Uint8Array' : 'ArrayBuffer';
    return { plain: bytes.toString('base64'), types: kind };
  }
  if (ancestors.has(value))
    throw new EncodingFailureError('the value cannot be stored: it contains itself');
  ancestors.add(value);
  const flattened = flattenContainer(value, ancestors);
  ancestors.delete(value);
  return flattened;
}

function flattenContainer(value: object, ancestors: Set<object>): Flattened {
  if (types.isMap(value) || types.isSet(value)) {
    const items = flatten([...value], ancestors);
    const kind = types.isMap(value) ? 'Map' : 'Set';
    return { plain: items.plain, types: items.types === undefined ? [kind] : [kind, items.types] };
  }
  const isArray = Array.isArray(value);
  if (
    !isArray &&
    (tagOf(value) !== 'Object' || typeof (value as { toJSON?: unknown }).toJSON === 'function')
  )
    return { plain: value };
  const members = (isArray ? [...value.entries()] : Object.entries(value)).map(
    ([name, member]) => [name, flatten(member, ancestors)] as const,
  );
  const typed = members.filter(([, member]) => member.types !== undefined);
  if (typed.length === 0) return { plain: value };
  const plain = members.map(([name, member]) => [name, member.plain]);
  return {
    plain: isArray ? plain.map(([, item]) => item) : Object.fromEntries(plain),
    types: Object.fromEntries(typed.map(([name, member]) => [name, member.types!])),
  };
}

/** A place that `mutateIn` has since given another form, or removed, stays as it is. */
function revive(plain: unknown, described: Types | undefined): unknown {
  if (described === undefined) return plain;
  if (described === 'BigInt' && Number.isInteger(plain)) return BigInt(plain as number);
  if (typeof described === 'string')
    return typeof plain === 'string' ? REVIVERS[described](plain) : plain;
  if (typeof plain !== 'object' || plain === null) return plain;
  if (Array.isArray(described)) {
    if (!Array.isArray(plain)) return plain;
    const items = revive(plain, described[1]) as [unknown, unknown][];
    return described[0] === 'Map' ? new Map(items) : new Set(items);
  }
  const members = plain as Record<string, unknown>;
  for (const [name, inner] of Object.entries(described)) {
    if (Object.hasOwn(members, name)) members[name] = revive(members[name], inner);
  }
  return members;
}
