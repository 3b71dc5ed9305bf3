/**
 * Making sense of a frame that was synced and has since been damaged. The directory and the record
 * headers each say where the records are, so one of them is enough.
 */
import { restoreCatalogRecord } from '../format/catalog-record.js';
import { correctedHead } from '../format/head-correction.js';
import {
  DIRECTORY_ENTRY_BYTES,
  directoryLength,
  directoryVbucket,
  FRAME_HEADER_BYTES,
  type FrameHeader,
  frameLength,
  hasIntactDirectory,
  writeDirectoryEntry,
} from '../format/log-frame.js';
import {
  decodeRecordHeader,
  hasIntactValue,
  NO_VBUCKET,
  readRecordHeader,
  RECORD_BYTES_MIN,
  RecordHeader,
} from '../format/record.js';

/** `harmless` lost nothing, `value` lost one key's value, and `record` lost the key as well. */
export type FrameDamage = {
  extent: 'harmless' | 'value' | 'record';
  offset: number;
  reason: string;
};

export interface MendedFrame {
  header: FrameHeader;
  damage: FrameDamage[];
}

/**
 * Mends the frame at `offset` of `file`, in memory: afterwards its directory is right, a catalog
 * record and a head with one wrong byte are whole, and a record that cannot be identified has a zeroed
 * header. `stored` is the frame's header if that is intact. Returns undefined if too little is left to
 * say which vBuckets the frame touched.
 */
export function mendFrame(
  file: Buffer,
  offset: number,
  firstCommit: number,
  stored: FrameHeader | undefined,
): MendedFrame | undefined {
  if (stored !== undefined && hasIntactDirectory(file, stored)) {
    const damage = checkRecords(file, stored);
    return damage && { header: stored, damage };
  }

  const { directory, recordsLength } = directoryFromRecords(file, offset, firstCommit);
  const count = directory.length / DIRECTORY_ENTRY_BYTES;
  const header = stored ?? {
    previous: 0,
    offset,
    recordsLength,
    count,
    firstCommit,
    durableCommit: 0,
  };
  const directoryAt = offset + FRAME_HEADER_BYTES + recordsLength;
  const storedDirectory = file.subarray(directoryAt, directoryAt + directory.length);
  const isConfirmed =
    stored === undefined
      ? count > 0 && directory.equals(storedDirectory)
      : count === stored.count && recordsLength === stored.recordsLength;
  if (!isConfirmed || offset + frameLength(header) > file.length) return undefined;

  directory.copy(storedDirectory);
  const own: FrameDamage =
    stored === undefined
      ? { extent: 'harmless', offset, reason: 'bad frame header' }
      : { extent: 'harmless', offset: directoryAt, reason: 'bad frame directory' };
  return { header, damage: [own, ...checkRecords(file, header)!] };
}

function directoryFromRecords(
  file: Buffer,
  offset: number,
  firstCommit: number,
): { directory: Buffer; recordsLength: number } {
  const record = new RecordHeader();
  const entries: Buffer[] = [];
  const start = offset + FRAME_HEADER_BYTES;
  let at = start;
  while (decodeRecordHeader(file, at, record) && record.commit === firstCommit + entries.length) {
    const entry = Buffer.allocUnsafe(DIRECTORY_ENTRY_BYTES);
    writeDirectoryEntry(entry, 0, record.vbucket, record.length);
    entries.push(entry);
    at += record.length;
  }
  return { directory: Buffer.concat(entries), recordsLength: at - start };
}

function checkRecords(file: Buffer, header: FrameHeader): FrameDamage[] | undefined {
  const record = new RecordHeader();
  const damage: FrameDamage[] = [];
  let offset = header.offset + FRAME_HEADER_BYTES;
  const directoryAt = offset + header.recordsLength;
  for (let index = 0; index < header.count; index++) {
    const entryAt = directoryAt + index * DIRECTORY_ENTRY_BYTES;
    const length = directoryLength(file, entryAt);
    if (length < RECORD_BYTES_MIN || offset + length > directoryAt) return undefined;
    const isListed = (found: RecordHeader): boolean =>
      found.commit === header.firstCommit + index &&
      found.vbucket === directoryVbucket(file, entryAt) &&
      found.fitsLogAt(offset) &&
      found.length === length;
    const isDecoded = decodeRecordHeader(file, offset, record);
    const corrected = isDecoded
      ? undefined
      : correctedHead(file.subarray(offset, offset + length), isListed);
    if (corrected !== undefined) {
      corrected.copy(file, offset);
      readRecordHeader(file, offset, record);
      damage.push({ extent: 'harmless', offset, reason: 'bad record header' });
    }
    const isIdentified = (isDecoded || corrected !== undefined) && isListed(record);
    const isIntact = isIdentified && hasIntactValue(file, offset, record);
    const restored =
      !isIntact &&
      directoryVbucket(file, entryAt) === NO_VBUCKET &&
      restoreCatalogRecord(
        file.subarray(offset, offset + length),
        header.firstCommit + index,
        isIdentified ? record : undefined,
      );
    if (restored) {
      restored.copy(file, offset);
      damage.push({ extent: 'harmless', offset, reason: 'bad copy of a change to collections' });
    } else if (!isIdentified) {
      // A misplaced sector can hold an intact record that does not belong here.
      file.fill(0, offset, offset + RECORD_BYTES_MIN);
      damage.push({ extent: 'record', offset, reason: 'bad record header' });
    } else if (!isIntact) {
      damage.push({ extent: 'value', offset, reason: 'bad value checksum' });
    }
    offset += length;
  }
  return damage;
}
