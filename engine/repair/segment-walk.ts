/** Walks a segment from end to end, values and all, and carries on past whatever is damaged. */
import { decodeFileHeader, FILE_HEADER_BYTES, hasFileHeader } from '../../format/file-header.js';
import type { Segment } from '../../format/manifest.js';
import { RECORD_HEAD_BYTES_MAX, type RecordHeader } from '../../format/record.js';
import { type Disk, unless } from '../../wal/io/disk.js';
import { FileWindow } from '../../wal/io/file-window.js';
import type { StoreFile } from '../../wal/folder/store-files.js';
import type { FileFindings } from './findings.js';
import { describes, IndexCursor, type IndexEntry } from './index-cursor.js';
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
}

export async function* walkSegment(
  disk: Disk,
  files: SegmentFiles,
  findings: FileFindings,
): AsyncGenerator<Sighting> {
  const descriptors: number[] = [];
  const openFile = ({ path }: StoreFile): OpenFile | undefined => {
    const fd = unless(['ENOENT'], () => disk.open(path, 'read'));
    if (fd === undefined) return undefined;
    descriptors.push(fd);
    return { window: new FileWindow(disk, fd, Infinity), size: disk.size(fd) };
  };
  try {
    const source = await checkFile(files, openFile(files.segment), findings);
    const index = new IndexCursor(files.index, openFile(files.index)?.window);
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

/** Returns the file, unless none of its bytes may be used. */
async function checkFile(
  { segment, listed }: SegmentFiles,
  file: OpenFile | undefined,
  findings: FileFindings,
): Promise<OpenFile | undefined> {
  const { path } = segment;
  if (file === undefined) return void findings.damage(path, 0, 'the file is missing');
  const start = await file.window.from(0, FILE_HEADER_BYTES);
  if (!hasFileHeader(start, segment)) {
    // Records are not salted, so those of another store would pass every other check.
    if (decodeFileHeader(start)) return void findings.damage(path, 0, 'another file has its name');
    if (file.size >= FILE_HEADER_BYTES) findings.damage(path, 0, 'bad file header');
  }
  if (file.size < (listed?.length ?? FILE_HEADER_BYTES)) {
    findings.damage(path, file.size, 'the file is cut short');
  }
  return file;
}

class SegmentWalk {
  hasUnindexedRecords: boolean = false;
  readonly #file: StoreFile;
  readonly #listed: Segment | undefined;
  readonly #source: OpenFile | undefined;
  readonly #index: IndexCursor;
  readonly #end: number;
  #offset: number = FILE_HEADER_BYTES;
  /** Of the last confirmed record. One found by searching must not rule out the real ones. */
  #seqno: number = 0;
  #isConfirmed: boolean = true;

  constructor({ segment, listed }: SegmentFiles, source: OpenFile | undefined, index: IndexCursor) {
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

    const seen =
      entry?.offset === offset ? await this.#readIndexed(entry) : await this.#readUnindexed();
    if (seen === undefined) return this.#skipHole(entry);
    if (seen.isConfirmed) this.#seqno = seen.header.seqno;
    this.#offset += seen.header.length;
    return seen;
  }

  async #readIndexed(entry: IndexEntry): Promise<SeenRecord> {
    this.#isConfirmed = true;
    const seen = await this.#read();
    if (seen !== undefined && describes(entry, seen.header, seen.key)) return seen;
    const fault = seen === undefined ? BAD_HEADER : 'the index lists another record here';
    return { ...entry, file: this.#file.path, value: undefined, fault, isConfirmed: true };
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
