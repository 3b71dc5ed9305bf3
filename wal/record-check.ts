/**
 * Checks the records in a store's files, and tells damage that costs a document from damage that
 * does not. A damaged record costs nothing once a later record of its key has superseded it.
 */
import { FILE_HEADER_BYTES, hasFileHeader } from '../format/file-header.js';
import type { Segment, ValueFile } from '../format/manifest.js';
import {
  hasIntactValue,
  isPrepare,
  isProvisional,
  ENTRIES_VBUCKET,
  RecordHeader,
  RecordKind,
} from '../format/record.js';
import { IndexEntry, Trait } from '../format/seqno-index.js';
import { CorruptionError } from '../format/storage-errors.js';
import { type KeyedPlace, segmentFile } from './folder/store-files.js';
import type { Disk } from './io/disk.js';
import {
  forEachRecord,
  identifyRecord,
  type LogChain,
  type LogDamage,
  LogReader,
  throwIfUnconfined,
} from './log-reader.js';
import { SegmentHeads } from './segments/segment-heads.js';
import { listSegment } from './segments/segment-reader.js';
import { ValueFiles } from './values/value-files.js';

/** A CorruptionError as plain data, which can leave the worker. */
export type DamagedPlace = Pick<CorruptionError, 'file' | 'offset' | 'reason'>;

export interface DamagedRecord extends DamagedPlace {
  collectionId: number;
  /** Undefined if the damage is to the record's head. */
  key: string | undefined;
}

export interface Verdict {
  /** Every damaged place, whether or not it costs a document. */
  places: DamagedPlace[];
  /** The damaged records that nothing has superseded, by `recordId`. */
  losses: Map<string, DamagedRecord>;
}

export interface SegmentsToJudge {
  place: KeyedPlace;
  sources: { vbucket: number; segment: Segment }[];
  valueFiles: ValueFile[];
}

/** Reads every record and every value. Throws if not even the index says what a damaged record was. */
export function judgeSegments(
  disk: Disk,
  { place, sources, valueFiles }: SegmentsToJudge,
): Promise<Verdict> {
  const verdict: Verdict = { places: [], losses: new Map() };
  return ValueFiles.use(disk, place, async (values) => {
    for (const { vbucket, segment } of sources) {
      const source = { disk, place, vbucket, segment };
      await SegmentHeads.use(source, async (heads) => {
        const start = Buffer.alloc(FILE_HEADER_BYTES);
        heads.readAt(start, 0);
        if (!hasFileHeader(start, segmentFile(place, vbucket, segment.id))) {
          verdict.places.push({ file: heads.path, offset: 0, reason: 'bad file header' });
        }
        await listSegment(source, (entry) => {
          const fault = heads.read(entry);
          const damage =
            fault === undefined
              ? damageToValue(heads, entry, () => values.read(valueFiles, heads.header, true))
              : { file: heads.path, offset: entry.offset, reason: fault };
          if (damage !== undefined) verdict.places.push(damage);
          judgeRecord(verdict, vbucket, entry, damage, () =>
            fault === undefined ? heads.key.toString() : undefined,
          );
        });
      });
    }
    return verdict;
  });
}

/** For a record whose head `heads` has just read. */
export function damageToValue(
  heads: SegmentHeads,
  { offset }: IndexEntry,
  readApart: () => void,
): DamagedPlace | undefined {
  const { header, bytes, keyAt } = heads;
  if (!header.isApart) {
    if (header.matchesValue(bytes, keyAt + header.keyLength)) return undefined;
    // The window may have ended before the value does.
    const value = Buffer.allocUnsafe(header.valueLength);
    const read = value.subarray(0, heads.readAt(value, offset + header.headLength));
    return header.matchesValue(read, 0)
      ? undefined
      : { file: heads.path, offset, reason: 'bad value checksum' };
  }
  try {
    return void readApart();
  } catch (error) {
    if (!(error instanceof CorruptionError)) throw error;
    return { file: error.file, offset: error.offset, reason: error.reason };
  }
}

/**
 * Judges a part of the log, given the losses in the history before it. Throws if nothing names a
 * damaged record's key.
 */
export async function judgeLog(
  disk: Disk,
  { chain, losses }: { chain: LogChain & { place: KeyedPlace }; losses: Verdict['losses'] },
): Promise<Verdict> {
  const verdict: Verdict = { places: [], losses };
  const reader = await openListingDamage(disk, chain, verdict.places);
  const record = new RecordHeader();
  const entry = new IndexEntry();
  for (const frame of reader.frames()) {
    if (frame.intact && verdict.losses.size === 0) continue;
    const { bytes, path: file } = frame.log;
    forEachRecord(frame, (offset, vbucket) => {
      // The caller's manifest has the catalog, and index entries can be made again.
      if (vbucket >= ENTRIES_VBUCKET) return;
      if (!identifyRecord(frame, offset, record))
        throw new CorruptionError(file, offset, 'bad record header');
      // A frame does not vouch for a value that one of its records borrows.
      const isIntact =
        (frame.intact && !record.isBorrowing) || hasIntactValue(bytes, offset, record);
      const damage = isIntact ? undefined : { file, offset, reason: 'bad value checksum' };
      const keyAt = offset + record.headerLength;
      entry.describe(record, bytes, keyAt, chain.place.hashSeed);
      judgeRecord(verdict, vbucket, entry, damage, () =>
        bytes.toString('utf8', keyAt, keyAt + record.keyLength),
      );
    });
  }
  return verdict;
}

/** A reader that adds to `places` the damage that it can go on past, and throws at any other. */
export function openListingDamage(
  disk: Disk,
  chain: LogChain,
  places: DamagedPlace[],
  allocate?: (length: number) => Buffer,
): Promise<LogReader> {
  const list = (damage: LogDamage): void => {
    throwIfUnconfined(damage);
    const { file, offset, reason } = damage.error;
    places.push({ file, offset, reason });
  };
  return LogReader.open(disk, chain, list, allocate);
}

function judgeRecord(
  { losses }: Verdict,
  vbucket: number,
  entry: IndexEntry,
  damage: DamagedPlace | undefined,
  keyOf: () => string | undefined,
): void {
  if (damage === undefined && losses.size === 0) return;
  const { kind, collectionId, traits } = entry;
  // Any record of a key ends its prepare, but only a revision supersedes a revision.
  losses.delete(recordId(true, vbucket, entry));
  const id = recordId(isProvisional(kind), vbucket, entry);
  // The index says all that a read needs of an abort, or of a tombstone without xattrs.
  const isRead = kind === RecordKind.Mutation || isPrepare(kind) || (traits & Trait.Bare) === 0;
  if (damage === undefined || !isRead) losses.delete(id);
  else losses.set(id, { ...damage, collectionId, key: keyOf() });
}

/** As in a key lookup, a damaged record is known by the hash of its key. */
function recordId(
  provisional: boolean,
  vbucket: number,
  { collectionId, hash }: IndexEntry,
): string {
  return `${provisional ? 'provisional' : 'revision'}/${vbucket}/${collectionId}/${hash}`;
}
