/**
 * The log's live generations, and where in them a record is.
 *
 * A *position* counts the bytes of frames across all generations since the store was opened. It is
 * never stored. Moving frames to another file, as recovery does, leaves their positions unchanged.
 */
import { encodeFileHeader, FILE_HEADER_BYTES } from '../format/file-header.js';
import { CachedFile, type FileReaders } from './io/descriptor-cache.js';
import { syncDirectory, writeSyncedFile } from './io/disk.js';
import { logFile, type StoreFile, type StorePlace } from './folder/store-files.js';

export class Generation {
  readonly file: StoreFile;
  readonly reader: CachedFile;
  /** The position of the first frame. */
  start: number;
  /** The file's length, up to the end of its last whole frame. */
  length: number = FILE_HEADER_BYTES;
  /** The commit number of the last record in this generation or before it. */
  lastCommit: number;

  constructor(file: StoreFile, readers: FileReaders, start: number, lastCommit: number) {
    this.file = file;
    this.reader = new CachedFile(readers, file.path);
    this.start = start;
    this.lastCommit = lastCommit;
  }

  get end(): number {
    return this.positionOf(this.length);
  }

  get isEmpty(): boolean {
    return this.length === FILE_HEADER_BYTES;
  }

  positionOf(offset: number): number {
    return this.start + offset - FILE_HEADER_BYTES;
  }

  offsetOf(position: number): number {
    return position - this.start + FILE_HEADER_BYTES;
  }
}

export class LogFiles {
  /** Oldest first. Frames are appended to the last. */
  generations: Generation[] = [];
  readonly #place: StorePlace;
  readonly #readers: FileReaders;

  constructor(place: StorePlace, readers: FileReaders) {
    this.#place = place;
    this.#readers = readers;
  }

  get active(): Generation {
    return this.generations.at(-1)!;
  }

  get bytes(): number {
    let bytes = 0;
    for (const generation of this.generations) bytes += generation.length;
    return bytes;
  }

  /** Names a generation. It becomes part of the log when the caller adds it to `generations`. */
  describe(number: number, start: number, lastCommit: number): Generation {
    return new Generation(logFile(this.#place, number), this.#readers, start, lastCommit);
  }

  /** Puts a generation's file on disk, name and all, so that a manifest may list it. */
  async create({ file }: Generation, frames: readonly Buffer[]): Promise<void> {
    const { disk } = this.#readers;
    await writeSyncedFile(disk, file.path, Buffer.concat([encodeFileHeader(file), ...frames]));
    await syncDirectory(disk, this.#place.folder);
  }

  holding(position: number): Generation {
    let index = this.generations.length - 1;
    while (this.generations[index]!.start > position) index--;
    return this.generations[index]!;
  }

  closeReaders(): void {
    for (const generation of this.generations) generation.reader.close();
  }
}
