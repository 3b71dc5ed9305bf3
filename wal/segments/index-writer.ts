/** Writing a seqno index. It is derived and checked whenever it is read, so it is never synced. */
import { encodeFileHeader, FILE_HEADER_BYTES, saltOf } from '../../format/file-header.js';
import type { Segment } from '../../format/manifest.js';
import { IndexEncoder, type IndexEntry } from '../../format/seqno-index.js';
import { type Disk, withFile, writeFully } from '../io/disk.js';
import { scanEntries } from './segment-reader.js';
import { indexFile, type StoreFile, type KeyedPlace } from '../folder/store-files.js';

export class IndexWriter {
  length: number;
  readonly #disk: Disk;
  readonly #fd: number;
  readonly #salt: number;
  readonly #encoder: IndexEncoder;

  /** Appends at `length`, which is 0 for a new index. `encoder` is empty, and is lent for speed. */
  constructor(disk: Disk, fd: number, file: StoreFile, length: number, encoder: IndexEncoder) {
    this.#disk = disk;
    this.#fd = fd;
    this.#salt = saltOf(file);
    this.#encoder = encoder;
    this.length = length;
    if (length === 0) this.#append(encodeFileHeader(file));
  }

  add(entry: IndexEntry): void {
    if (this.#encoder.isFull) this.endBlock();
    this.#encoder.add(entry);
  }

  endBlock(): void {
    if (!this.#encoder.isEmpty) this.#append(this.#encoder.finish(this.#salt));
  }

  #append(bytes: Buffer): void {
    writeFully(this.#disk, this.#fd, bytes, bytes.length, this.length);
    this.length += bytes.length;
  }
}

export interface IndexRebuild {
  place: KeyedPlace;
  vbucket: number;
  segment: Segment;
}

/** Writes a segment's index anew, and returns its length. */
export async function rebuildIndex(
  disk: Disk,
  { place, vbucket, segment }: IndexRebuild,
): Promise<number> {
  const file = indexFile(place, vbucket, segment.id);
  const source = { disk, place, vbucket, segment };
  // A dry run first: what is left of the old index may be all that identifies a damaged record.
  await scanEntries(source, FILE_HEADER_BYTES, () => undefined);
  return withFile(disk, file.path, 'replace', async (fd) => {
    const writer = new IndexWriter(disk, fd, file, 0, new IndexEncoder());
    await scanEntries(source, FILE_HEADER_BYTES, writer.add.bind(writer));
    writer.endBlock();
    return writer.length;
  });
}
