/**
 * The seqno index of format 1, which names a record whose head is damaged. A block has today's
 * header. An entry is: u8 kind + 16 × datatype; u8 key length; varints for value length, collection
 * id, seqno, commit number, rev, CAS seconds and expiry; u32 CAS nanoseconds; the key. Seqno, commit
 * number and CAS seconds count from the block's previous entry, and the time of a record that is no
 * mutation counts back from its CAS. Times wrap at 32 bits.
 */
import { isSealed } from '../../../format/checksum.js';
import { FILE_HEADER_BYTES } from '../../../format/file-header.js';
import { FieldReader, u32At, u48At } from '../../../format/integers.js';
import { RecordHeader, RecordKind } from '../../../format/record.js';
import { unless } from '../../../wal/io/disk.js';
import type { FileBytes } from './file-bytes.js';
import { isPlausible, oldLengthOf } from './record.js';

const BLOCK_HEADER_BYTES: number = 32;
const BLOCK_BYTES_MAX: number = 64 * 1024;

/** An index has no flags, marks, replaced length or checksum of the value. */
export interface OldEntry {
  offset: number;
  header: RecordHeader;
  keyBytes: Buffer;
  keyAt: number;
}

/** The entries of all intact blocks, by rising offset. Each step reuses the last one's entry. */
export function* oldIndexEntries(
  index: FileBytes,
  salt: number,
  segmentLength: number,
): Generator<OldEntry, undefined> {
  const header = new RecordHeader();
  const entry: OldEntry = {
    offset: FILE_HEADER_BYTES,
    header,
    keyBytes: Buffer.alloc(0),
    keyAt: 0,
  };
  const fields = new FieldReader();
  for (let position = FILE_HEADER_BYTES; position < index.length;) {
    // The segment does without what a bad sector of its index held.
    const ahead = unless(['EIO'], () => index.at(position, BLOCK_BYTES_MAX));
    if (ahead === undefined || ahead.length <= BLOCK_HEADER_BYTES) return;
    const [length, start, end] = [u32At(ahead, 4), u48At(ahead, 8), u48At(ahead, 14)];
    const fits = length > BLOCK_HEADER_BYTES && start >= entry.offset && end <= segmentLength;
    if (!fits || !isSealed(ahead, 0, length, salt)) {
      position++;
      continue;
    }
    position += length;
    entry.offset = start;
    entry.keyBytes = ahead;
    header.seqno = header.commit = header.casSeconds = 0;
    for (fields.from(ahead, BLOCK_HEADER_BYTES); fields.at < length;) {
      readEntry(fields, header);
      entry.keyAt = fields.at;
      fields.at += header.keyLength;
      const next = entry.offset + oldLengthOf(header);
      if (fields.at > length || !isPlausible(header) || next > end) break;
      yield entry;
      entry.offset = next;
    }
  }
}

function readEntry(fields: FieldReader, header: RecordHeader): void {
  const { bytes } = fields;
  header.kind = bytes[fields.at]! & 0xf;
  header.datatype = bytes[fields.at++]! >> 4;
  header.keyLength = bytes[fields.at++]!;
  header.valueLength = fields.varint();
  header.collectionId = fields.varint();
  header.seqno += fields.varint();
  header.commit += fields.varint();
  header.rev = fields.varint();
  header.casSeconds = (header.casSeconds + fields.varint()) >>> 0;
  const time = fields.varint();
  header.expiry = (header.kind === RecordKind.Mutation ? time : header.casSeconds - time) >>> 0;
  header.casNanos = fields.u32();
}
