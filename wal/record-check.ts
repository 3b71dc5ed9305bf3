/**
 * Checks the records in a store's files, and tells damage that costs a document from damage that
 * does not. A damaged record costs nothing once a later record of its key has superseded it.
 */
import { FILE_HEADER_BYTES, hasFileHeader } from '../format/file-header.js';
import type { Segment } from '../format/manifest.js';
import {
  decodeRecordHeader,
  hasIntactValue,
  isPrepare,
  isProvisional,
  NO_VBUCKET,
  RECORD_HEAD_BYTES_MAX,
  RECORD_HEADER_BYTES,
  RecordHeader,
  RecordKind,
} from '../format/record.js';
import { CorruptionError } from '../format/storage-errors.js';
import { type Disk, readFully, withFile } from './io/disk.js';
import { FileWindow } from './io/file-window.js';
import {
  forEachRecord,
  identifyRecord,
  type LogChain,
  LogReader,
  throwIfUnconfined,
} from './log-reader.js';
import { follows, listSegment } from './segments/segment-reader.js';
import { segmentFile, type StorePlace } from './folder/store-files.js';

/** A CorruptionError as plain data, which can leave the worker. */
export type DamagedPlace = Pick<CorruptionError, 'file' | 'offset' | 'reason'>;

export interface DamagedRecord extends DamagedPlace {
  collectionId: number;
  key: string;
}

export interface Verdict {
  /** Every damaged place, whether or not it costs a document. */
  places: DamagedPlace[];
  /** The damaged records that nothing has superseded, by `recordId`. */
  losses: Map<string, DamagedRecord>;
}

export interface SegmentAt {
  place: StorePlace;
  vbucket: number;
  segment: Segment;
}

/** The records of a segment that start at `from` or later, and end by `to`. */
export interface SegmentSpan extends SegmentAt {
  from: number;
  to: number;
}

/** Gives for each span the offset after its last whole record, or undefined if it is damaged. */
export async function checkSpans(
  disk: Disk,
  spans: readonly SegmentSpan[],
): Promise<(number | undefined)[]> {
  const ends: (number | undefined)[] = [];
  for (const span of spans) {
    const { path } = segmentFile(span.place, span.vbucket, span.segment.id);
    ends.push(
      await withFile(disk, path, 'read', (fd) =>
        checkSpan(new FileWindow(disk, fd, span.to), span),
      ),
    );
  }
  return ends;
}

async function checkSpan(
  window: FileWindow,
  { place, vbucket, segment, from, to }: SegmentSpan,
): Promise<number | undefined> {
  const file = segmentFile(place, vbucket, segment.id);
  if (from === 0 && !hasFileHeader(await window.from(0, FILE_HEADER_BYTES), file)) return undefined;
  const header = new RecordHeader();
  const lastStart = to < segment.length ? to - RECORD_HEAD_BYTES_MAX : to - 1;
  let offset = Math.max(from, FILE_HEADER_BYTES);
  for (let seqno = 0; offset <= lastStart; offset += header.length, seqno = header.seqno) {
    const head =
      window.peek(offset, RECORD_HEAD_BYTES_MAX) ??
      (await window.from(offset, RECORD_HEAD_BYTES_MAX));
    if (!decodeRecordHeader(head, 0, header) || !follows(header, seqno, vbucket, segment, offset)) {
      return undefined;
    }
    if (offset + header.length > to) break;
    const bytes = head.length >= header.length ? head : await window.from(offset, header.length);
    if (!hasIntactValue(bytes, 0, header)) return undefined;
  }
  return offset;
}

/**
 * Judges a segment, with a read for each record. The index names the keys, as it does when
 * the store loads the vBucket. Throws if nothing names a damaged record's key.
 */
export function judgeSegment(disk: Disk, source: SegmentAt): Promise<Verdict> {
  const verdict: Verdict = { places: [], losses: new Map() };
  const identity = segmentFile(source.place, source.vbucket, source.segment.id);
  const file = identity.path;
  return withFile(disk, file, 'read', async (fd) => {
    const read = (offset: number, length: number): Buffer => {
      const bytes = Buffer.allocUnsafe(length);
      return bytes.subarray(0, readFully(disk, fd, bytes, 0, length, offset));
    };
    if (!hasFileHeader(read(0, FILE_HEADER_BYTES), identity)) {
      verdict.places.push({ file, offset: 0, reason: 'bad file header' });
    }
    await listSegment({ disk, ...source }, (listed, bytes, keyAt, offset) => {
      const reason = faultIn(read(offset, listed.length), listed);
      const damage = reason === undefined ? undefined : { file, offset, reason };
      if (damage !== undefined) verdict.places.push(damage);
      judgeRecord(verdict, listed, bytes, keyAt, damage);
    });
    return verdict;
  });
}

function faultIn(bytes: Buffer, listed: RecordHeader): string | undefined {
  const found = new RecordHeader();
  if (!decodeRecordHeader(bytes, 0, found)) return 'bad record header';
  const isListed = (['vbucket', 'seqno', 'casNanos', 'length'] as const).every(
    (field) => found[field] === listed[field],
  );
  if (!isListed) return 'another record is in its place';
  return hasIntactValue(bytes, 0, found) ? undefined : 'bad value checksum';
}

/**
 * Judges a part of the log, given the losses in the history before it. Throws if nothing names a
 * damaged record's key.
 */
export async function judgeLog(
  disk: Disk,
  { chain, losses }: { chain: LogChain; losses: Verdict['losses'] },
): Promise<Verdict> {
  const verdict: Verdict = { places: [], losses };
  const reader = await openListingDamage(disk, chain, verdict.places);
  const record = new RecordHeader();
  for (const frame of reader.frames()) {
    if (frame.intact && verdict.losses.size === 0) continue;
    const { bytes, path: file } = frame.log;
    forEachRecord(frame, (offset, vbucket) => {
      // The caller's manifest has the catalog.
      if (vbucket === NO_VBUCKET) return;
      if (!identifyRecord(frame, offset, record)) {
        throw new CorruptionError(file, offset, 'bad record header');
      }
      const isIntact = frame.intact || hasIntactValue(bytes, offset, record);
      const damage = isIntact ? undefined : { file, offset, reason: 'bad value checksum' };
      judgeRecord(verdict, record, bytes, offset + RECORD_HEADER_BYTES, damage);
    });
  }
  return verdict;
}

/** A reader that adds to `places` the damage that it can go on past, and throws at any other. */
export function openListingDamage(
  disk: Disk,
  chain: LogChain,
  places: DamagedPlace[],
): Promise<LogReader> {
  return LogReader.open(disk, chain, (damage) => {
    throwIfUnconfined(damage);
    const { file, offset, reason } = damage.error;
    places.push({ file, offset, reason });
  });
}

function judgeRecord(
  { losses }: Verdict,
  { kind, collectionId, keyLength, valueLength }: RecordHeader,
  bytes: Buffer,
  keyAt: number,
  damage: DamagedPlace | undefined,
): void {
  if (damage === undefined && losses.size === 0) return;
  const key = bytes.toString('utf8', keyAt, keyAt + keyLength);
  // Any record of a key ends its prepare, but only a revision supersedes a revision.
  losses.delete(recordId(true, collectionId, key));
  const id = recordId(isProvisional(kind), collectionId, key);
  // The index says all that a read needs of an abort, or of a tombstone without xattrs.
  const isRead = kind === RecordKind.Mutation || isPrepare(kind) || valueLength > 0;
  if (damage === undefined || !isRead) losses.delete(id);
  else losses.set(id, { ...damage, collectionId, key });
}

function recordId(provisional: boolean, collectionId: number, key: string): string {
  return `${provisional ? 'provisional' : 'revision'}/${collectionId}/${key}`;
}
