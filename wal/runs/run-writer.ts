/** Writing a run from keys that come in order. */
import { encodeFileHeader, saltOf } from '../../format/file-header.js';
import type { Run } from '../../format/manifest.js';
import { BlockEncoder, DirectoryEncoder } from '../../format/order/run-block.js';
import { type KeyPage, marksRemoval } from '../../format/order/sort-key.js';
import { runFile, type StoreFile, type StorePlace } from '../folder/store-files.js';
import type { Disk } from '../io/disk.js';
import { FileAppender } from '../io/file-appender.js';
import type { SyncPipeline } from '../io/sync-pipeline.js';

export class RunWriter {
  readonly #appender: FileAppender;
  readonly #salt: number;
  readonly #block: BlockEncoder = new BlockEncoder();
  readonly #directory: DirectoryEncoder = new DirectoryEncoder();
  readonly #run: Run;

  /** Gives undefined if `fill` added no key. The file's name is left to be synced. */
  static async write(
    disk: Disk,
    files: SyncPipeline,
    place: StorePlace,
    id: number,
    fill: (writer: RunWriter) => unknown,
  ): Promise<Run | undefined> {
    const file = runFile(place, id);
    let run!: Run;
    await files.write(file.path, 'replace', async (fd) => {
      const writer = new RunWriter(new FileAppender(disk, fd, 0), file);
      await fill(writer);
      run = writer.#finish();
    });
    return run.keys === 0 ? undefined : run;
  }

  private constructor(appender: FileAppender, file: StoreFile) {
    this.#appender = appender;
    this.#salt = saltOf(file);
    this.#run = { id: file.fileId, length: 0, directoryOffset: 0, keys: 0, removals: 0 };
    appender.add(encodeFileHeader(file));
  }

  /** Adds the key that is packed at `bytes[at]`. */
  add(bytes: Buffer, at: number): void {
    if (this.#block.isFull) this.#endBlock();
    if (this.#block.isEmpty) this.#directory.beginBlock(bytes, at);
    this.#block.add(bytes, at);
    this.#run.keys++;
    if (marksRemoval(bytes, at)) this.#run.removals++;
  }

  /** A run with no older one beneath it has no use for removals. */
  addPage({ bytes, starts }: KeyPage, keepsRemovals: boolean): void {
    for (const at of starts) if (keepsRemovals || !marksRemoval(bytes, at)) this.add(bytes, at);
  }

  #endBlock(): void {
    const block = this.#block.finish(this.#salt, this.#appender.end);
    this.#directory.endBlock(block.length);
    this.#appender.add(block);
  }

  #finish(): Run {
    const appender = this.#appender;
    if (!this.#block.isEmpty) this.#endBlock();
    const directoryOffset = appender.end;
    appender.add(this.#directory.finish(this.#salt, directoryOffset));
    appender.flush();
    return { ...this.#run, directoryOffset, length: appender.end };
  }
}
