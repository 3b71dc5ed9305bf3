/** Reads the heads of a segment's records, for work that needs more of them than the index has. */
import { decodeRecordHeader, RECORD_HEAD_BYTES_MAX, RecordHeader } from '../../format/record.js';
import { IndexEntry } from '../../format/seqno-index.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { segmentFile } from '../folder/store-files.js';
import { readFully, unless } from '../io/disk.js';
import type { SameKey } from './key-lookup.js';
import type { SegmentSource } from './segment-reader.js';

const WINDOW_BYTES: number = 64 * 1024;

/** Reads up to `into.length` bytes of the record at `offset`, and returns how many there were. */
export type HeadReader = (into: Buffer, offset: number) => number;

/** It reads as it is asked, without waiting, and opens the file only then. */
export class SegmentHeads {
  /** What `read` has found. Its key is at `bytes[keyAt]`. */
  readonly header: RecordHeader = new RecordHeader();
  readonly bytes: Buffer = Buffer.allocUnsafe(WINDOW_BYTES);
  keyAt: number = 0;
  readonly path: string;
  readonly sameKey: SameKey = keyComparer((into, offset) => this.readAt(into, offset));
  readonly #source: SegmentSource;
  readonly #found: IndexEntry = new IndexEntry();
  #fd: number | undefined;
  #start: number = 0;
  #end: number = 0;

  static async use<Result>(
    source: SegmentSource,
    work: (heads: SegmentHeads) => Promise<Result>,
  ): Promise<Result> {
    const heads = new SegmentHeads(source);
    try {
      return await work(heads);
    } finally {
      if (heads.#fd !== undefined) source.disk.close(heads.#fd);
    }
  }

  private constructor(source: SegmentSource) {
    this.#source = source;
    this.path = segmentFile(source.place, source.vbucket, source.segment.id).path;
  }

  /** Says what is wrong, unless the head is intact and is the one that the entry lists. */
  read(entry: IndexEntry): string | undefined {
    const { bytes, header } = this;
    const { offset } = entry;
    if (
      offset < this.#start ||
      offset + Math.min(entry.length, RECORD_HEAD_BYTES_MAX) > this.#end
    ) {
      this.#start = this.#end = offset;
      this.#end += this.readAt(bytes, offset);
    }
    const at = offset - this.#start;
    if (!decodeRecordHeader(bytes, at, header, this.#end - this.#start)) return 'bad record header';
    this.keyAt = at + header.headerLength;
    this.#found.describe(header, bytes, this.keyAt, this.#source.place.hashSeed);
    const isListed = header.vbucket === this.#source.vbucket && entry.agreesWith(this.#found);
    return isListed ? undefined : 'another record is in its place';
  }

  /** Like `read`, for a record that the work cannot do without. */
  demand(entry: IndexEntry): RecordHeader {
    const fault = this.read(entry);
    if (fault !== undefined) throw new CorruptionError(this.path, entry.offset, fault);
    return this.header;
  }

  get key(): Buffer {
    return this.bytes.subarray(this.keyAt, this.keyAt + this.header.keyLength);
  }

  readAt(into: Buffer, offset: number): number {
    const { disk } = this.#source;
    this.#fd ??= unless(['ENOENT'], () => disk.open(this.path, 'read'));
    if (this.#fd === undefined) throw new CorruptionError(this.path, 0, 'the file is missing');
    return readFully(disk, this.#fd, into, 0, into.length, offset);
  }
}

const compared: readonly { bytes: Buffer; header: RecordHeader }[] = [0, 1].map(() => ({
  bytes: Buffer.alloc(RECORD_HEAD_BYTES_MAX),
  header: new RecordHeader(),
}));

export function keyComparer(read: HeadReader): SameKey {
  return (...offsets) => {
    const [a, b] = compared.map(({ bytes, header }, index) =>
      decodeRecordHeader(bytes, 0, header, read(bytes, offsets[index]!))
        ? {
            collectionId: header.collectionId,
            key: bytes.subarray(header.headerLength, header.headLength),
          }
        : undefined,
    );
    return a && b && a.collectionId === b.collectionId && a.key.equals(b.key);
  };
}
