/**
 * The manifest file: a file header, a u32 checksum of the rest, and a protobuf `Manifest`.
 * schema.proto says what each field means.
 */
import * as schema from '#schema';
import type { CasParts } from './cas.js';
import { DICTIONARY_BYTES_MAX } from './codec/dictionary.js';
import { SHAPE_FIELDS_MAX, SHAPES_MAX } from './codec/shapes.js';
import { isSealed, seal } from './checksum.js';
import {
  decodeFileHeader,
  encodeFileHeader,
  FILE_HEADER_BYTES,
  FileKind,
  FORMAT_VERSION,
  hasFileHeader,
} from './file-header.js';
import { VBUCKETS_MAX } from './limits.js';
import { CorruptionError, UnsupportedFormatError } from './storage-errors.js';
import { type CollectionTally, emptySummary, type Summary } from './summary.js';

export interface Manifest {
  /** Stored in the file header. */
  storeId: string;
  sequence: number;
  requiredFeatures: number;
  settings: Settings;
  catalog: Catalog;
  closed: boolean;
  casCeiling: CasParts;
  checkpointedCommit: number;
  durableCommit: number;
  logs: LogEntry[];
  nextGeneration: number;
  segments: Segment[];
  tallies: CollectionTally[];
  failoverLogs: FailoverLog[];
  fileIdCeiling: number;
  branches: Branch[];
  membership: Membership;
  hashSeed: number;
  runs: Run[];
  needsOrder: boolean;
  valueFiles: ValueFile[];
  codebooks: StoredCodebook[];
  codebookCeiling: number;
  filledIndexes: { id: number; space: number }[];
  /** Only in a backup, and in a store that began as one. */
  backup?: { branch: number; commit: number } | null;
}

export interface Run {
  id: number;
  length: number;
  directoryOffset: number;
  keys: number;
  removals: number;
}

export interface ValueFile {
  generation: number;
  id: number;
  length: number;
  count: number;
  hasOtherRecords: boolean;
}

export interface StoredCodebook {
  number: number;
  collectionId: number;
  shapes: { names: string[] }[];
  dictionary: Uint8Array;
  packedPermille: number;
}

export interface Membership {
  epoch: number;
  copies: number;
  activeBranch: number;
  activeCommit: number;
  activeEpoch: number;
  fencedEpoch: number;
}

export function ownMembership(epoch: number, copies: number): Membership {
  return { epoch, copies, activeBranch: 0, activeCommit: 0, activeEpoch: 0, fencedEpoch: 0 };
}

export interface Branch {
  id: number;
  afterCommit: number;
}

export interface Settings {
  vbuckets: number;
  maxExpiry: number;
  purgeInterval: number;
  durabilityLevel: number;
}

export interface Catalog {
  uid: number;
  nextId: number;
  scopes: ScopeEntry[];
  drops: Drop[];
  forgottenDropCommit: number;
}

export interface CatalogChange extends Catalog {
  droppedScopes: number[];
  droppedCollections: number[];
  base: number;
}

export interface Drop {
  commit: number;
  time: number;
  collections: string[];
}

export interface ScopeEntry {
  id: number;
  name: string;
  collections: CollectionEntry[];
}

export interface CollectionEntry {
  id: number;
  name: string;
  maxExpiry: number;
  indexes: IndexDefinition[];
}

export interface IndexDefinition {
  id: number;
  name: string;
  paths: string[];
  unique: boolean;
}

export interface LogEntry {
  generation: number;
  length: number;
}

export interface Segment {
  id: number;
  length: number;
  indexLength: number;
  summary: Summary;
  purgeSeqno: number;
  compactedSeqno: number;
  purgeCommit: number;
  needsRecount: boolean;
  apartBytes: number;
}

/** For a vBucket that no checkpoint has written to. */
export function emptySegment(): Segment {
  const seqnos = { purgeSeqno: 0, compactedSeqno: 0, purgeCommit: 0 };
  return {
    id: 0,
    length: 0,
    indexLength: 0,
    summary: emptySummary(),
    ...seqnos,
    needsRecount: false,
    apartBytes: 0,
  };
}

export interface FailoverLog {
  uuids: number[];
  seqnos: number[];
  epochs: number[];
  restarts: number[];
  isReplica: boolean;
}

const KNOWN_FEATURES: number = 0;
const DURABILITY_LEVEL_MAX: number = 3;
const MESSAGE_AT: number = FILE_HEADER_BYTES + 4;
export const PLAIN_DATA = { longs: Number, defaults: true, arrays: true } as const;

export function encodeManifest(manifest: Manifest): Buffer {
  const { storeId } = manifest;
  const bytes = Buffer.concat([
    encodeFileHeader({ kind: FileKind.Manifest, storeId, vbucket: 0, fileId: 0 }),
    Buffer.alloc(4),
    schema.Manifest.encode(manifest).finish(),
  ]);
  seal(bytes, FILE_HEADER_BYTES, bytes.length);
  return bytes;
}

/** An intact manifest of a store that has yet to be migrated. */
export class OlderFormatError extends UnsupportedFormatError {}

/** Throws a CorruptionError or an UnsupportedFormatError that names `file`. */
export function decodeManifest(bytes: Buffer, file: string): Manifest {
  const manifest = decodeManifestBody(bytes, file);
  const { version } = decodeFileHeader(bytes)!;
  if (version === FORMAT_VERSION) return manifest;
  throw new OlderFormatError(`${file} has format ${version}: open the store to migrate it`);
}

/** The same for a manifest of any format up to this one. What its fields mean depends on that format. */
export function decodeManifestBody(bytes: Buffer, file: string): Manifest {
  const header = decodeFileHeader(bytes);
  if (header?.kind !== FileKind.Manifest || header.version === 0) {
    throw new CorruptionError(file, 0, 'bad file header');
  }
  if (header.version > FORMAT_VERSION) {
    throw new UnsupportedFormatError(
      `${file} has format ${header.version}, and this settledb reads up to ${FORMAT_VERSION}: upgrade settledb`,
    );
  }
  if (bytes.length < MESSAGE_AT || !isSealed(bytes, FILE_HEADER_BYTES, bytes.length)) {
    throw new CorruptionError(file, FILE_HEADER_BYTES, 'bad checksum');
  }
  const message = parse<Manifest>(() =>
    schema.Manifest.toObject(schema.Manifest.decode(bytes.subarray(MESSAGE_AT)), PLAIN_DATA),
  );
  if (message !== undefined && (message.requiredFeatures & ~KNOWN_FEATURES) !== 0) {
    throw new UnsupportedFormatError(
      `${file} needs features of a newer settledb: upgrade settledb`,
    );
  }
  if (message === undefined || !isSound(message)) {
    throw new CorruptionError(file, MESSAGE_AT, 'malformed manifest');
  }
  return { ...message, storeId: header.storeId };
}

/** The spare copy of a store's codebooks has the manifest's layout, with a protobuf `Codebooks`. */
export function encodeCodebooks(storeId: string, codebooks: StoredCodebook[]): Buffer {
  const bytes = Buffer.concat([
    encodeFileHeader({ kind: FileKind.Codebooks, storeId, vbucket: 0, fileId: 0 }),
    Buffer.alloc(4),
    schema.Codebooks.encode({ codebooks }).finish(),
  ]);
  seal(bytes, FILE_HEADER_BYTES, bytes.length);
  return bytes;
}

export function decodeCodebooks(bytes: Buffer, storeId: string): StoredCodebook[] | undefined {
  const isIntact =
    hasFileHeader(bytes, { kind: FileKind.Codebooks, storeId, vbucket: 0, fileId: 0 }) &&
    bytes.length >= MESSAGE_AT &&
    isSealed(bytes, FILE_HEADER_BYTES, bytes.length);
  if (!isIntact) return undefined;
  const message = parse<Pick<Manifest, 'codebooks'>>(() =>
    schema.Codebooks.toObject(schema.Codebooks.decode(bytes.subarray(MESSAGE_AT)), PLAIN_DATA),
  );
  return message?.codebooks.every(isSoundCodebook) ? message.codebooks : undefined;
}

export function isSoundCodebook({ number, shapes, dictionary }: StoredCodebook): boolean {
  return (
    number > 0 &&
    dictionary.length <= DICTIONARY_BYTES_MAX &&
    shapes.length <= SHAPES_MAX &&
    shapes.every(({ names }) => names.length <= SHAPE_FIELDS_MAX)
  );
}

export function encodeCatalogChange(change: CatalogChange): Buffer {
  return Buffer.from(schema.CatalogChange.encode(change).finish());
}

export function decodeCatalogChange(bytes: Buffer): CatalogChange | undefined {
  return parse(() => schema.CatalogChange.toObject(schema.CatalogChange.decode(bytes), PLAIN_DATA));
}

/** The value of a catalog record of format 1. */
export function decodeCatalog(bytes: Buffer): Catalog | undefined {
  return parse(() => schema.Catalog.toObject(schema.Catalog.decode(bytes), PLAIN_DATA));
}

function parse<Message>(decode: () => object): Message | undefined {
  try {
    return decode() as Message;
  } catch {
    return undefined;
  }
}

export function isSound(manifest: Manifest): boolean {
  return isComplete(manifest) && isInRange(manifest) && manifest.codebooks.every(isSoundCodebook);
}

/** The format has a role for each vBucket, and all vBuckets of a store have the same one. */
export function isReplicaCopy({ failoverLogs }: Manifest): boolean {
  return failoverLogs.every(({ isReplica }) => isReplica);
}

export function withRole(logs: readonly FailoverLog[], role: 'active' | 'replica'): FailoverLog[] {
  return logs.map((log) => ({ ...log, isReplica: role === 'replica' }));
}

/** The numbers that the engine goes on to store in fixed fields, or to name new files by. */
function isInRange(manifest: Manifest): boolean {
  const { settings, checkpointedCommit, durableCommit, segments, logs, nextGeneration } = manifest;
  const highest = ({ length, indexLength, summary }: Segment): number =>
    Math.max(length, indexLength, summary.highSeqno, summary.maxDeletedRev);
  return (
    settings.durabilityLevel <= DURABILITY_LEVEL_MAX &&
    nextGeneration < 2 ** 31 &&
    manifest.runs.every(({ directoryOffset, length }) => directoryOffset < length) &&
    manifest.valueFiles.every(({ count, length }) => count < length) &&
    Math.max(checkpointedCommit, durableCommit, ...segments.map(highest)) < 2 ** 48 &&
    logs.every(({ generation }, at) => generation < (logs[at + 1]?.generation ?? nextGeneration))
  );
}

/** Protobuf lets any field be absent, and the engine relies on these. */
function isComplete(manifest: Manifest): boolean {
  const { settings, catalog, casCeiling, membership, segments, failoverLogs } = manifest;
  const vbuckets = (settings as Settings | null)?.vbuckets ?? 0;
  return (
    vbuckets >= 1 &&
    vbuckets <= VBUCKETS_MAX &&
    catalog !== null &&
    casCeiling !== null &&
    membership !== null &&
    segments.length === vbuckets &&
    segments.every((segment) => segment.summary !== null) &&
    failoverLogs.length === vbuckets &&
    failoverLogs.every(isWholeFailoverLog)
  );
}

export function isWholeFailoverLog({ uuids, seqnos, epochs, restarts }: FailoverLog): boolean {
  const { length } = uuids;
  return (
    length > 0 && seqnos.length === length && epochs.length === length && restarts.length === length
  );
}
