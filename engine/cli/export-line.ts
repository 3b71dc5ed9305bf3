/**
 * The entries of an export. Each is a JSON object that declares a collection or holds a document:
 *
 *   {"collection":"shop.orders","maxExpiry":3600,"indexes":[{"name":"ref","on":["ref"],"unique":true}]}
 *   {"collection":"shop.orders","key":"a","flags":33554432,"expiry":1900000000,"json":{"qty":1}}
 *
 * The body is under `json`, `text` or `base64`: the most readable one that keeps every byte. New
 * members may be added. A reader refuses those it does not know, as skipping them would lose data.
 */
import { isUtf8 } from 'node:buffer';
import { EXPIRY_MAX, MAX_EXPIRY_SECONDS_MAX } from '../../format/limits.js';
import { encodeXattrs, NO_XATTRS, type Xattrs } from '../../format/value.js';
import { checkInteger } from '../api/arguments.js';
import { checkDefinition, type IndexInfo, infoOf } from '../api/index-definitions.js';
import { isStorableXattrKey } from '../subdoc/xattrs.js';
import {
  formatCollectionPath,
  parseCollectionPath,
  type CollectionPath,
} from './collection-path.js';
import { BadInputError } from './errors.js';
import { refuseUnknownMembers } from './export-frame.js';
import { JSON_RECORD_DEPTH_MAX, type SourceRecord } from './import/source-record.js';
import { isJson, isJsonObject, memberText, ValueScanner } from './json-text.js';
import { quoted } from './output.js';
import type { RawValue } from './raw-value.js';

const FLAGS_MAX: number = 0xffff_ffff;
const BODY_MEMBERS: readonly string[] = ['json', 'text', 'base64'];
const DOCUMENT_MEMBERS: readonly string[] = [
  'collection',
  'key',
  'flags',
  'expiry',
  'xattrs',
  ...BODY_MEMBERS,
];
const DECLARATION_MEMBERS: readonly string[] = ['collection', 'maxExpiry', 'indexes'];

export interface RawDocument extends RawValue {
  readonly key: string;
  /** Unix seconds, or 0 for none. */
  readonly expiry: number;
  readonly xattrs: Xattrs;
}

export interface ExportEntry {
  readonly collection: CollectionPath;
  /** Absent where the line only declares the collection. */
  readonly document?: RawDocument;
  /** The declared collection's setting. */
  readonly maxExpiry?: number;
  readonly indexes?: readonly IndexInfo[];
}

export function formatExportLine({
  collection,
  document,
  maxExpiry,
  indexes,
}: ExportEntry): string {
  const start = `{"collection":${JSON.stringify(formatCollectionPath(collection))}`;
  if (document === undefined) {
    const limit = maxExpiry ? `,"maxExpiry":${maxExpiry}` : '';
    return `${start}${limit}${indexes?.length ? `,"indexes":${JSON.stringify(indexes)}` : ''}}\n`;
  }
  const { key, flags, expiry, xattrs, body } = document;
  const expiryMember = expiry === 0 ? '' : `"expiry":${expiry},`;
  return `${start},"key":${JSON.stringify(key)},"flags":${flags},${expiryMember}${xattrsMember(xattrs)}${bodyMember(body)}}\n`;
}

/** Pairs of strings, as an object would keep neither the names' order nor the texts' line breaks. */
function xattrsMember(xattrs: Xattrs): string {
  if (xattrs.size === 0) return '';
  return `"xattrs":${JSON.stringify([...xattrs].map(([name, text]) => [name, text.toString()]))},`;
}

function bodyMember(body: Buffer): string {
  if (isUtf8(body)) {
    const text = body.toString();
    if (canInline(text)) return `"json":${text}`;
    // Other control characters take six bytes each, which could pass the import's line limit.
    if (!/[^\P{Cc}\t\r\n]/u.test(text)) return `"text":${JSON.stringify(text)}`;
  }
  return `"base64":"${body.toString('base64')}"`;
}

/** Whether the text can stand in a line as it is, and be cut out again unchanged. */
function canInline(text: string): boolean {
  if (text !== text.trim() || /[\r\n]/.test(text)) return false;
  const scanner = new ValueScanner();
  scanner.scan(text, 0);
  return scanner.deepest < JSON_RECORD_DEPTH_MAX && isJson(text);
}

export function parseExportLine(record: SourceRecord): ExportEntry {
  const { fields, line } = record;
  const { collection, key } = fields;
  const members = Object.keys(fields);
  const isDeclaration = members.every((name) => DECLARATION_MEMBERS.includes(name));
  if (
    typeof collection !== 'string' ||
    !(isDeclaration || ('flags' in fields && 'key' in fields))
  ) {
    throw new BadInputError(
      "this is not a settledb export, so it needs a key template, such as --key '%id%' or --key '#UUID#'",
      line,
    );
  }
  const path = parseCollectionPath(collection);
  if (isDeclaration) {
    const maxExpiry = (fields.maxExpiry ?? 0) as number;
    checkInteger('"maxExpiry"', maxExpiry, -1, MAX_EXPIRY_SECONDS_MAX);
    return { collection: path, maxExpiry, indexes: parseIndexes(record) };
  }

  refuseUnknownMembers(fields, DOCUMENT_MEMBERS);
  if (typeof key !== 'string') throw new BadInputError('"key" must be a string', line);
  const flags = checkInteger('"flags"', fields.flags as number, 0, FLAGS_MAX);
  const expiry = checkInteger('"expiry"', (fields.expiry ?? 0) as number, 0, EXPIRY_MAX);
  const [xattrs, body] = [parseXattrs(record), parseBody(record)];
  return { collection: path, document: { key, flags, expiry, xattrs, body } };
}

function parseIndexes({ fields: { indexes = [] }, line }: SourceRecord): IndexInfo[] {
  if (!Array.isArray(indexes) || !indexes.every(isJsonObject))
    throw new BadInputError(
      '"indexes" must be a list of objects with "name", "on" and "unique"',
      line,
    );
  return indexes.map((index) => {
    refuseUnknownMembers(index, ['name', 'on', 'unique']);
    const { name, on, unique } = index as unknown as IndexInfo;
    return infoOf(checkDefinition(name, on, unique));
  });
}

function parseXattrs({ fields: { xattrs: pairs }, line }: SourceRecord): Xattrs {
  if (pairs === undefined) return NO_XATTRS;
  if (!Array.isArray(pairs) || !pairs.every(isPairOfStrings)) {
    throw new BadInputError('"xattrs" must be a list of ["name", "JSON text"] pairs', line);
  }
  const xattrs = new Map<string, Buffer>();
  for (const [name, text] of pairs) {
    if (!isStorableXattrKey(name)) {
      throw new BadInputError(`${quoted(name)} is not an xattr's name`, line);
    }
    if (xattrs.has(name)) throw new BadInputError(`the xattr ${quoted(name)} is given twice`, line);
    if (!isJson(text)) throw new BadInputError(`the xattr ${quoted(name)} is not JSON`, line);
    xattrs.set(name, Buffer.from(text));
  }
  // Refuses them if they are too large.
  encodeXattrs(xattrs);
  return xattrs;
}

function isPairOfStrings(pair: unknown): pair is [string, string] {
  const isText = (part: unknown): boolean => typeof part === 'string' && part.isWellFormed();
  return Array.isArray(pair) && pair.length === 2 && pair.every(isText);
}

function parseBody({ fields, text, line }: SourceRecord): Buffer {
  const [member, second] = BODY_MEMBERS.filter((name) => name in fields);
  if (member === undefined || second !== undefined) {
    throw new BadInputError('a document needs exactly one of "json", "text" and "base64"', line);
  }
  if (member === 'json') return Buffer.from(memberText(text, member));

  // `Buffer.from` drops what it cannot decode, so only a round trip shows that nothing was lost.
  const value = fields[member];
  const encoding = member === 'text' ? 'utf8' : 'base64';
  const body = typeof value === 'string' ? Buffer.from(value, encoding) : undefined;
  if (body === undefined || body.toString(encoding) !== value) {
    throw new BadInputError(`"${member}" is not a valid ${encoding} string`, line);
  }
  return body;
}
