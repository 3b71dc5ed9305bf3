/** A document's metadata as JSON: the virtual xattrs that read it, and the macros that store it. */
import { Datatype } from '../../format/record.js';
import type { DocumentView } from '../store/index.js';
import { crc32c } from './crc32c.js';
import type { Step } from './path.js';

/** `field` is the step after the key, if the path has one. */
type VirtualXattr = (
  document: DocumentView,
  field: Step | undefined,
  nowSeconds: number,
) => unknown;

/** The revision that a mutation is about to make. */
export interface NewRevision {
  /** In decimal. */
  cas: string;
  seqno(): number;
  bodyCrc32c(): number;
}

const DATATYPE_NAMES: readonly [number, string][] = [
  [Datatype.Snappy, 'snappy'],
  [Datatype.Json, 'json'],
  [Datatype.Xattr, 'xattr'],
];

export const VIRTUAL_XATTRS: ReadonlyMap<string, VirtualXattr> = new Map<string, VirtualXattr>([
  ['$document', describe],
  ['$XTOC', ({ xattrs }) => [...xattrs.keys()].sort()],
  ['$vbucket', (_document, _field, now) => ({ HLC: { now: `${now}`, mode: 'real' } })],
]);

export const CAS_MACRO: string = '${Mutation.CAS}';
export const SEQNO_MACRO: string = '${Mutation.seqno}';
export const CRC32C_MACRO: string = '${Mutation.value_crc32c}';

/** By the JSON text that stands for each. */
export const MACROS: ReadonlyMap<string, (revision: NewRevision) => string> = new Map([
  [`"${CAS_MACRO}"`, ({ cas }: NewRevision) => hex(byteReversed(BigInt(cas)), 16)],
  [`"${SEQNO_MACRO}"`, ({ seqno }: NewRevision) => hex(seqno(), 16)],
  [`"${CRC32C_MACRO}"`, (revision: NewRevision) => hex(revision.bodyCrc32c(), 8)],
]);

function describe(document: DocumentView, field: Step | undefined): object {
  const { body, datatype } = document;
  const names = DATATYPE_NAMES.filter(([bit]) => datatype & bit).map(([, name]) => name);
  // The one field that costs a pass over the body.
  const needsCrc = field === undefined || field === 'value_crc32c';
  return {
    CAS: hex(BigInt(document.cas), 16),
    vbucket_uuid: hex(document.vbucketUuid, 16),
    seqno: hex(document.seqno, 16),
    revid: `${document.rev}`,
    exptime: document.expiry,
    flags: document.deleted ? 0 : document.flags,
    value_bytes: body.length,
    value_crc32c: needsCrc ? hex(crc32c(body), 8) : undefined,
    datatype: names.length > 0 ? names : ['raw'],
    deleted: document.deleted,
    last_modified: `${document.lastModified}`,
  };
}

function hex(value: number | bigint, digits: number): string {
  return `0x${value.toString(16).padStart(digits, '0')}`;
}

function byteReversed(value: bigint): bigint {
  const bytes = Buffer.alloc(8);
  bytes.writeBigUInt64LE(value);
  return bytes.readBigUInt64BE();
}
