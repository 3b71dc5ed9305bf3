/** Checking and decoding the parts of a run, and reading one from end to end. */
import { saltOf } from '../../format/file-header.js';
import type { Run } from '../../format/manifest.js';
import { decodeBlock, decodeDirectory, type RunDirectory } from '../../format/order/run-block.js';
import type { KeyPage } from '../../format/order/sort-key.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { runFile, type StorePlace } from '../folder/store-files.js';
import { type Disk, unless } from '../io/disk.js';
import { FileWindow } from '../io/file-window.js';

/** Turns bytes that were read from a run into keys, or throws a CorruptionError. */
export class RunDecoder {
  readonly run: Run;
  readonly path: string;
  readonly #salt: number;

  constructor(place: StorePlace, run: Run) {
    const file = runFile(place, run.id);
    this.run = run;
    this.path = file.path;
    this.#salt = saltOf(file);
  }

  get directoryBytes(): number {
    return this.run.length - this.run.directoryOffset;
  }

  directory(bytes: Buffer): RunDirectory {
    const { directoryOffset } = this.run;
    return (
      decodeDirectory(bytes, this.#salt, directoryOffset) ??
      this.#fail(directoryOffset, 'bad directory of keys')
    );
  }

  block(bytes: Buffer, offset: number): KeyPage {
    return decodeBlock(bytes, this.#salt, offset) ?? this.#fail(offset, 'bad block of keys');
  }

  #fail(offset: number, reason: string): never {
    throw new CorruptionError(this.path, offset, reason);
  }
}

/** Gives a run's keys a block at a time. Its caller must take them all, or call `return`. */
export async function* pagesOfRun(
  disk: Disk,
  place: StorePlace,
  run: Run,
): AsyncGenerator<KeyPage, undefined> {
  const decoder = new RunDecoder(place, run);
  const fd = unless(['ENOENT'], () => disk.open(decoder.path, 'read'));
  if (fd === undefined) throw new CorruptionError(decoder.path, 0, 'the file is missing');
  try {
    const window = new FileWindow(disk, fd, run.length);
    const { offsets } = decoder.directory(
      await window.from(run.directoryOffset, decoder.directoryBytes),
    );
    for (let block = 0; block + 1 < offsets.length; block++) {
      const offset = offsets[block]!;
      const length = offsets[block + 1]! - offset;
      const bytes = window.peek(offset, length) ?? (await window.from(offset, length));
      yield decoder.block(bytes.subarray(0, length), offset);
    }
  } finally {
    disk.close(fd);
  }
}
