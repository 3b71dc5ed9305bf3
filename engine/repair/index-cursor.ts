import { FILE_HEADER_BYTES, hasFileHeader, saltOf } from '../../format/file-header.js';
import type { RecordHeader } from '../../format/record.js';
import {
  decodeIndexBlock,
  INDEX_BLOCK_BYTES_MAX,
  IndexEntry,
  Trait,
  visitIndexBlock,
} from '../../format/seqno-index.js';
import type { FileWindow } from '../../wal/io/file-window.js';
import type { StoreFile } from '../../wal/folder/store-files.js';

/**
 * Follows a seqno index while its segment is walked. Of a record whose head is damaged, the index
 * has the hash of the key, and says where the next one starts.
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
    visitIndexBlock(block, (entry) => this.#entries.push(Object.assign(new IndexEntry(), entry)));
    this.#entries.reverse();
    this.position += block.bytes.length;
    return true;
  }
}

const OWN_TRAITS: number = Trait.Bare | Trait.Apart;
const described: IndexEntry = new IndexEntry();

/** Without the seed, the hash of the key is taken on trust. */
export function describes(
  entry: IndexEntry,
  header: RecordHeader,
  key: Buffer,
  hashSeed: number | undefined,
): boolean {
  described.describe(header, key, 0, hashSeed ?? 0);
  if (hashSeed === undefined) described.hash = entry.hash;
  return entry.agreesWith(described) && (entry.traits & OWN_TRAITS) === described.traits;
}
