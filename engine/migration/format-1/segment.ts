/** Reads a segment of format 1 from front to back, and goes on past damage. */
import { FILE_HEADER_BYTES } from '../../../format/file-header.js';
import { isPrepare, RecordHeader, RecordKind } from '../../../format/record.js';
import { indexFile, segmentFile, type StorePlace } from '../../../wal/folder/store-files.js';
import type { Disk } from '../../../wal/io/disk.js';
import { FileBytes } from './file-bytes.js';
import { oldSaltOf } from './file-header.js';
import {
  decodeOldHeader,
  identified,
  OLD_HEAD_BYTES_MAX,
  OLD_HEADER_BYTES,
  oldLengthOf,
  type OldRecord,
  unidentified,
} from './record.js';
import { type OldEntry, oldIndexEntries } from './seqno-index.js';

const READ_BYTES: number = 1024 * 1024;

export interface OldSegment {
  id: number;
  /** Both are Infinity if no manifest gives them. */
  length: number;
  highSeqno: number;
}

export function* oldSegmentRecords(
  disk: Disk,
  place: StorePlace,
  vbucket: number,
  segment: OldSegment,
): Generator<OldRecord> {
  const { path } = segmentFile(place, vbucket, segment.id);
  const identity = indexFile(place, vbucket, segment.id);
  const bytes = new FileBytes(disk, path, segment.length, READ_BYTES);
  let index: FileBytes | undefined;
  try {
    index = new FileBytes(disk, identity.path, Infinity, READ_BYTES);
    const end = segment.length === Infinity ? bytes.length : segment.length;
    const entries = oldIndexEntries(index, oldSaltOf(identity), end);
    yield* walk(path, bytes, entries, vbucket, { ...segment, length: end });
  } finally {
    bytes.close();
    index?.close();
  }
}

function* walk(
  path: string,
  bytes: FileBytes,
  entries: Generator<OldEntry, undefined>,
  vbucket: number,
  { length: end, highSeqno }: OldSegment,
): Generator<OldRecord> {
  const header = new RecordHeader();
  let entry = entries.next().value;
  let seqno = 0;
  let isConfirmed = true;
  // A misplaced sector can hold an intact record that does not belong here.
  const startsRecord = (offset: number): boolean =>
    decodeOldHeader(bytes.at(offset, OLD_HEAD_BYTES_MAX), 0, header) &&
    header.vbucket === vbucket &&
    header.kind !== RecordKind.StoreWide &&
    header.seqno > seqno &&
    header.seqno <= highSeqno &&
    offset + oldLengthOf(header) <= (entry && entry.offset > offset ? entry.offset : end);

  for (let offset = FILE_HEADER_BYTES; offset < end;) {
    while (entry !== undefined && entry.offset < offset) entry = entries.next().value;
    const listed = entry?.offset === offset ? entry : undefined;
    isConfirmed ||= listed !== undefined;
    if (startsRecord(offset) && (listed === undefined || agrees(listed.header, header))) {
      yield identified(path, offset, header, bytes.at(offset, oldLengthOf(header)), isConfirmed);
    } else if (listed !== undefined) {
      Object.assign(header, listed.header, { vbucket });
      yield namedByIndex(path, listed, header, bytes);
    } else {
      const limit = entry?.offset ?? end;
      const searchEnd = Math.min(limit, offset + READ_BYTES, bytes.length);
      let next = offset + 1;
      while (next < searchEnd && !startsRecord(next)) next++;
      yield unidentified(path, offset, bytes.at(offset, next - offset));
      isConfirmed = false;
      offset = next < bytes.length ? next : limit;
      continue;
    }
    seqno = header.seqno;
    offset += oldLengthOf(header);
  }
}

function agrees(listed: RecordHeader, found: RecordHeader): boolean {
  return (
    listed.seqno === found.seqno &&
    listed.commit === found.commit &&
    listed.casNanos === found.casNanos &&
    oldLengthOf(listed) === oldLengthOf(found)
  );
}

/**
 * Nothing vouches for such a record's value or its flags, so it gets a checksum that its value fails.
 * Only of a tombstone or an abort with no value does the index say everything.
 */
function namedByIndex(
  file: string,
  { offset, keyBytes, keyAt }: OldEntry,
  header: RecordHeader,
  bytes: FileBytes,
): OldRecord {
  const { kind, keyLength, valueLength } = header;
  const value = Buffer.alloc(valueLength);
  bytes.at(offset + OLD_HEADER_BYTES + keyLength, valueLength).copy(value);
  header.sumValue(value, 0);
  if (valueLength > 0 || kind === RecordKind.Mutation || isPrepare(kind)) {
    header.valueChecksum = ~header.valueChecksum;
  }
  return {
    file,
    offset,
    header,
    keyBytes,
    keyAt,
    value,
    fault: 'bad record header',
    isConfirmed: true,
  };
}
