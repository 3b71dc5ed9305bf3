import { FILE_HEADER_BYTES, hasFileHeader, saltOf } from '../../format/file-header.js';
import { RecordHeader } from '../../format/record.js';
import {
  decodeIndexBlock,
  INDEX_BLOCK_BYTES_MAX,
  visitIndexBlock,
} from '../../format/seqno-index.js';
import type { FileWindow } from '../../wal/io/file-window.js';
import type { StoreFile } from '../../wal/folder/store-files.js';

export interface IndexEntry {
  offset: number;
  /** Has only the fields that an index keeps. */
  header: RecordHeader;
  key: Buffer;
}

/**
 * Follows a seqno index while its segment is walked. The index is a second witness: it names the
 * key of a record that is damaged, and says where the next one starts.
 */
export class IndexCursor {
  /** Where in the index reading has got to. It stops for good at the first bad block. */
  position: number = 0;
  readonly #file: StoreFile;
  readonly #salt: number;
  #window: FileWindow | undefined;
  /** The rest of the current block, last first. */
  #entries: IndexEntry[] = [];

  constructor(file: StoreFile, window: FileWindow | undefined) {
    this.#file = file;
    this.#salt = saltOf(file);
    this.#window = window;
  }

  /** The first entry at or after `offset` of the segment, which must not fall from call to call. */
  async seek(offset: number): Promise<IndexEntry | undefined> {
    for (;;) {
      while ((this.#entries.at(-1)?.offset ?? offset) < offset) this.#entries.pop();
      if (this.#entries.length > 0 || this.#window === undefined) return this.#entries.at(-1);
      if (!(await this.#advance(this.#window))) this.#window = undefined;
    }
  }

  async #advance(window: FileWindow): Promise<boolean> {
    const bytes = await window.from(this.position, INDEX_BLOCK_BYTES_MAX);
    if (this.position === 0) {
      if (!hasFileHeader(bytes, this.#file)) return false;
      this.position = FILE_HEADER_BYTES;
      return true;
    }
    const block = decodeIndexBlock(bytes, this.#salt);
    if (block === undefined) return false;
    const shared = new RecordHeader();
    shared.vbucket = this.#file.vbucket;
    visitIndexBlock(block, shared, (header, source, keyAt, offset) => {
      const key = source.subarray(keyAt, keyAt + header.keyLength);
      this.#entries.push({ offset, header: Object.assign(new RecordHeader(), header), key });
    });
    this.#entries.reverse();
    this.position += block.bytes.length;
    return true;
  }
}

const INDEXED_FIELDS = [
  'kind',
  'datatype',
  'valueLength',
  'collectionId',
  'vbucket',
  'seqno',
  'commit',
  'rev',
  'expiry',
  'casSeconds',
  'casNanos',
] as const;

export function describes(entry: IndexEntry, header: RecordHeader, key: Buffer): boolean {
  return (
    INDEXED_FIELDS.every((field) => entry.header[field] === header[field]) && entry.key.equals(key)
  );
}
