/** Walks a segment from end to end, values and all, and carries on past whatever is damaged. */
import { FILE_HEADER_BYTES } from '../../format/file-header.js';
import type { Segment } from '../../format/manifest.js';
import { RECORD_HEAD_BYTES_MAX, type RecordHeader } from '../../format/record.js';
import type { IndexEntry } from '../../format/seqno-index.js';
import { type Disk, unless } from '../../wal/io/disk.js';
import { FileWindow } from '../../wal/io/file-window.js';
import type { StoreFile } from '../../wal/folder/store-files.js';
import type { FileFindings } from './findings.js';
import { describes, IndexCursor } from './index-cursor.js';
import { openChecked } from './open-file.js';
import {
  type Hole,
  recordHeaderAt,
  searchRecord,
  type SeenRecord,
  seeRecord,
  type Sighting,
} from './sighting.js';

const SEARCH_BYTES: number = 64 * 1024;
const BAD_HEADER: string = 'bad record header';

export interface SegmentFiles {
  segment: StoreFile;
  index: StoreFile;
  /** What the manifest says of it. Without that, the files say how far it goes. */
  listed: Segment | undefined;
  /** Of the index's hashes. Only the manifest has it. */
  hashSeed: number | undefined;
}

export async function* walkSegment(
  disk: Disk,
  files: SegmentFiles,
  findings: FileFindings,
): AsyncGenerator<Sighting> {
  const descriptors: number[] = [];
  const windowOn = (fd: number | undefined): OpenFile | undefined => {
    if (fd === undefined) return undefined;
    descriptors.push(fd);
    return { window: new FileWindow(disk, fd, Infinity), size: disk.size(fd) };
  };
  try {
    const source = windowOn(await openChecked(disk, files.segment, files.listed?.length, findings));
    const indexFd = unless(['ENOENT'], () => disk.open(files.index.path, 'read'));
    const index = new IndexCursor(files.index, windowOn(indexFd)?.window);
    const walk = new SegmentWalk(files, source, index);
    for (let seen = await walk.next(); seen !== undefined; seen = await walk.next()) {
      const { file, offset, fault } = seen;
      const length = seen.header === undefined ? seen.length : seen.header.length;
      // What lies past the end of the file has been reported as a whole.
      const isReported = files.listed !== undefined && offset + length > (source?.size ?? 0);
      if (fault !== undefined && source !== undefined && !isReported) {
        findings.damagedRecord(file, offset, length, fault);
      }
      yield seen;
    }
    if (walk.hasUnindexedRecords) {
      const reason = 'the index is missing or incomplete; it is rebuilt from its segment';
      findings.note(files.index.path, index.position, reason);
    }
  } finally {
    for (const fd of descriptors) disk.close(fd);
  }
}

interface OpenFile {
  window: FileWindow;
  size: number;
}

class SegmentWalk {
  hasUnindexedRecords: boolean = false;
  readonly #file: StoreFile;
  readonly #listed: Segment | undefined;
  readonly #hashSeed: number | undefined;
  readonly #source: OpenFile | undefined;
  readonly #index: IndexCursor;
  readonly #end: number;
  #offset: number = FILE_HEADER_BYTES;
  /** Of the last confirmed record. One found by searching must not rule out the real ones. */
  #seqno: number = 0;
  #isConfirmed: boolean = true;

  constructor(
    { segment, listed, hashSeed }: SegmentFiles,
    source: OpenFile | undefined,
    index: IndexCursor,
  ) {
    this.#hashSeed = hashSeed;
    this.#file = segment;
    this.#listed = listed;
    this.#source = source;
    this.#index = index;
    this.#end = listed?.length ?? source?.size ?? 0;
  }

  async next(): Promise<Sighting | undefined> {
    const offset = this.#offset;
    const entry = await this.#index.seek(offset);
    if (offset >= this.#end && (this.#listed !== undefined || entry === undefined))
      return undefined;

    if (entry?.offset === offset) return this.#readIndexed(entry);
    const seen = await this.#readUnindexed();
    if (seen === undefined) return this.#skipHole(entry);
    if (seen.isConfirmed) this.#seqno = seen.header.seqno;
    const { length, headLength } = seen.header;
    // A head that was searched for and lacks its value may be a misplaced copy, in front of other records.
    const isSuspect = !seen.isConfirmed && seen.fault !== undefined;
    this.#offset += isSuspect ? headLength : length;
    return seen;
  }

  async #readIndexed(entry: IndexEntry): Promise<Sighting> {
    const { offset, length, seqno } = entry;
    this.#isConfirmed = true;
    const seen = await this.#read();
    this.#seqno = seqno;
    this.#offset += length;
    const isListed =
      seen?.header.vbucket === this.#file.vbucket &&
      describes(entry, seen.header, seen.key, this.#hashSeed);
    if (isListed) return seen;
    const fault = seen === undefined ? BAD_HEADER : 'the index lists another record here';
    return { file: this.#file.path, offset, length, entry, fault };
  }

  async #readUnindexed(): Promise<SeenRecord | undefined> {
    const seen = await this.#read();
    if (seen === undefined || !this.#belongs(seen.header, this.#offset)) return undefined;
    this.hasUnindexedRecords = true;
    return seen;
  }

  async #read(): Promise<SeenRecord | undefined> {
    const window = this.#source?.window;
    if (window === undefined) return undefined;
    const offset = this.#offset;
    const head =
      window.peek(offset, RECORD_HEAD_BYTES_MAX) ??
      (await window.from(offset, RECORD_HEAD_BYTES_MAX));
    const header = recordHeaderAt(head, 0);
    if (header === undefined) return undefined;
    const bytes = head.length >= header.length ? head : await window.from(offset, header.length);
    return seeRecord(this.#file.path, offset, bytes, 0, header, this.#isConfirmed);
  }

  #belongs(header: RecordHeader, offset: number): boolean {
    const listed = this.#listed;
    return (
      header.vbucket === this.#file.vbucket &&
      header.seqno > this.#seqno &&
      (listed === undefined ||
        (header.seqno <= listed.summary.highSeqno && offset + header.length <= listed.length))
    );
  }

  async #skipHole(next: IndexEntry | undefined): Promise<Hole> {
    const offset = this.#offset;
    this.#isConfirmed = false;
    this.#offset = next?.offset ?? (await this.#search(offset + 1)) ?? this.#end;
    return { file: this.#file.path, offset, length: this.#offset - offset, fault: BAD_HEADER };
  }

  async #search(from: number): Promise<number | undefined> {
    if (this.#source === undefined) return undefined;
    const end = Math.min(this.#end, this.#source.size);
    for (let start = from; start < end; start += SEARCH_BYTES) {
      const bytes = await this.#source.window.from(start, SEARCH_BYTES + RECORD_HEAD_BYTES_MAX);
      const found = searchRecord(bytes, 0, Math.min(SEARCH_BYTES, end - start), (header, at) =>
        this.#belongs(header, start + at),
      );
      if (found !== undefined) return start + found;
    }
    return undefined;
  }
}
