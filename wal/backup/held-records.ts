/** One vBucket's records in a store or in a backup: those of its segment, and then those of its log. */
import { FILE_HEADER_BYTES, hasFileHeader } from '../../format/file-header.js';
import type { Segment, ValueFile } from '../../format/manifest.js';
import { decodeRecordHeader, RECORD_HEAD_BYTES_MAX, RecordHeader } from '../../format/record.js';
import { IndexEntry, loggedTraits } from '../../format/seqno-index.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { type KeyedPlace, logFile, segmentFile } from '../folder/store-files.js';
import { type Disk, readFully, unless } from '../io/disk.js';
import { listSegment } from '../segments/segment-reader.js';
import type { ValueFiles } from '../values/value-files.js';

/** Records that follow one another share a read, and one that is far from others costs little more than itself. */
const WINDOW_BYTES: number = 16 * 1024;
const IN_SEGMENT: number = 0;

export interface CopyFiles {
  place: KeyedPlace;
  valueFiles: ValueFile[];
}

export interface Holding {
  segment: Segment;
  /** Oldest first. */
  logged: { generation: number; offsets: Uint32Array }[];
}

/** Its `offset` is the one that it would have if the log's records followed the segment's. */
export class HeldEntry extends IndexEntry {
  generation: number = IN_SEGMENT;
  /** In its own file. */
  position: number = 0;

  get isLogged(): boolean {
    return this.generation !== IN_SEGMENT;
  }
}

/** It has one file open at a time. Each read gives intact bytes or throws a CorruptionError. */
export class HeldRecords {
  readonly entries: HeldEntry[] = [];
  /** What `readHead` has found. */
  readonly header: RecordHeader = new RecordHeader();
  readonly head: Buffer = Buffer.allocUnsafe(RECORD_HEAD_BYTES_MAX);
  readonly segment: Segment;
  readonly segmentPath: string;
  readonly #disk: Disk;
  readonly #copy: CopyFiles;
  readonly #values: ValueFiles;
  readonly #vbucket: number;
  readonly #logged: Holding['logged'];
  readonly #found: IndexEntry = new IndexEntry();
  readonly #window: Buffer = Buffer.allocUnsafe(WINDOW_BYTES);
  #open: { generation: number; fd: number; start: number; end: number } | undefined;

  constructor(disk: Disk, copy: CopyFiles, values: ValueFiles, vbucket: number, holding: Holding) {
    this.#disk = disk;
    this.#copy = copy;
    this.#values = values;
    this.#vbucket = vbucket;
    this.#logged = holding.logged;
    this.segment = holding.segment;
    this.segmentPath = segmentFile(copy.place, vbucket, holding.segment.id).path;
  }

  /** Adds the segment's entries. Gives false if its index is incomplete. */
  listSegment(): Promise<boolean> {
    const { place } = this.#copy;
    const source = { disk: this.#disk, place, vbucket: this.#vbucket, segment: this.segment };
    return listSegment(source, (entry) => this.entries.push(heldEntry(entry)));
  }

  /** Adds the log's entries, and shows each one's header to `visit`. */
  listLog(visit?: (header: RecordHeader) => void): void {
    const { header, head } = this;
    let offset = this.segment.length;
    for (const { generation, offsets } of this.#logged) {
      for (const position of offsets) {
        const entry = new HeldEntry();
        entry.generation = generation;
        entry.position = position;
        entry.offset = offset;
        this.#decode(entry);
        entry.describe(header, head, header.headerLength, this.#copy.place.hashSeed);
        entry.traits |= loggedTraits(header);
        offset += entry.length;
        this.entries.push(entry);
        visit?.(header);
      }
    }
  }

  hasSegmentHeader(): boolean {
    const file = segmentFile(this.#copy.place, this.#vbucket, this.segment.id);
    return hasFileHeader(this.#bytes(IN_SEGMENT, 0, FILE_HEADER_BYTES), file);
  }

  readHead(entry: HeldEntry): RecordHeader {
    const { header, head } = this;
    this.#decode(entry);
    this.#found.describe(header, head, header.headerLength, this.#copy.place.hashSeed);
    if (header.vbucket === this.#vbucket && entry.agreesWith(this.#found)) return header;
    throw this.#damage(entry, 'another record is in its place');
  }

  /** The value of the record whose head was read last. It is valid until the next read. */
  readValue(entry: HeldEntry): Buffer {
    const { header } = this;
    if (header.isInValueFile) return this.#values.read(this.#copy.valueFiles, header, true);
    const at = header.valueOffsetFrom(entry.position);
    const value = this.#bytes(entry.generation, at, header.valueLength);
    if (header.matchesValue(value, 0)) return value;
    throw this.#damage(entry, 'bad value checksum');
  }

  /** Copies the unchecked bytes of the entry that has this `offset`, and gives their number. */
  copyAt(into: Buffer, offset: number): number {
    const { entries } = this;
    let low = 0;
    for (let high = entries.length - 1; low < high;) {
      const middle = (low + high) >>> 1;
      if (entries[middle]!.offset < offset) low = middle + 1;
      else high = middle;
    }
    const { generation, position } = entries[low]!;
    return this.#bytes(generation, position, into.length).copy(into);
  }

  close(): void {
    if (this.#open !== undefined) this.#disk.close(this.#open.fd);
    this.#open = undefined;
  }

  #decode(entry: HeldEntry): void {
    const count = this.#bytes(entry.generation, entry.position, this.head.length).copy(this.head);
    if (!decodeRecordHeader(this.head, 0, this.header, count))
      throw this.#damage(entry, 'bad record header');
  }

  /** Fewer than `length` only at the end of the file. */
  #bytes(generation: number, position: number, length: number): Buffer {
    const disk = this.#disk;
    if (this.#open?.generation !== generation) {
      this.close();
      const path = this.#pathOf(generation);
      const fd = unless(['ENOENT'], () => disk.open(path, 'read'));
      if (fd === undefined) throw new CorruptionError(path, 0, 'the file is missing');
      this.#open = { generation, fd, start: 0, end: 0 };
    }
    const open = this.#open;
    if (length > WINDOW_BYTES) {
      const bytes = Buffer.allocUnsafe(length);
      return bytes.subarray(0, readFully(disk, open.fd, bytes, 0, length, position));
    }
    if (position < open.start || position + length > open.end) {
      // A vBucket's records lie far apart in the log.
      const wanted = generation === IN_SEGMENT ? WINDOW_BYTES : length;
      open.start = open.end = position;
      open.end += readFully(disk, open.fd, this.#window, 0, wanted, position);
    }
    const end = Math.min(open.end, position + length);
    return this.#window.subarray(position - open.start, end - open.start);
  }

  #pathOf(generation: number): string {
    return generation === IN_SEGMENT
      ? this.segmentPath
      : logFile(this.#copy.place, generation).path;
  }

  #damage({ generation, position }: HeldEntry, reason: string): CorruptionError {
    return new CorruptionError(this.#pathOf(generation), position, reason);
  }
}

function heldEntry(listed: IndexEntry): HeldEntry {
  const entry = Object.assign(new HeldEntry(), listed);
  entry.position = listed.offset;
  return entry;
}
