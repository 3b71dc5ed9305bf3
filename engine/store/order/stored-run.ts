/** A run as scans read it: its directory in memory, and its blocks as they are asked for. */
import type { Run } from '../../../format/manifest.js';
import type { RunDirectory } from '../../../format/order/run-block.js';
import { countBefore, type KeyPage } from '../../../format/order/sort-key.js';
import type { StorePlace } from '../../../wal/folder/store-files.js';
import { CachedFile, type FileReaders } from '../../../wal/io/descriptor-cache.js';
import { RunDecoder } from '../../../wal/runs/run-reader.js';
import type { ReadMeter } from '../keys/read-meter.js';
import type { PageSource } from './page-source.js';

export interface StoredRunDeps {
  readers: FileReaders;
  place: StorePlace;
  meter: ReadMeter;
  /** Hears of each block that is expanded, and may have every run forget its pages. */
  onExpanded(bytes: number): void;
}

export class StoredRun implements PageSource {
  pageCount: number = 0;
  readonly #deps: StoredRunDeps;
  readonly #decoder: RunDecoder;
  readonly #file: CachedFile;
  readonly #pages: Map<number, KeyPage> = new Map();
  #directory: RunDirectory | undefined;

  constructor(deps: StoredRunDeps, run: Run) {
    this.#deps = deps;
    this.#decoder = new RunDecoder(deps.place, run);
    this.#file = new CachedFile(deps.readers, this.#decoder.path);
  }

  get isOpen(): boolean {
    return this.#directory !== undefined;
  }

  get memoryBytes(): number {
    const directory = this.#directory;
    return directory === undefined
      ? 0
      : directory.bytes.length + directory.starts.byteLength + directory.offsets.byteLength;
  }

  /** It must come before any page is asked for. */
  async open(): Promise<void> {
    const { run, directoryBytes } = this.#decoder;
    const bytes = await this.#file.readAsync(
      Buffer.allocUnsafeSlow(directoryBytes),
      run.directoryOffset,
    );
    this.#directory = this.#decoder.directory(bytes);
    this.pageCount = this.#directory.starts.length;
  }

  pageOf(bytes: Buffer, at: number): number {
    return Math.max(0, countBefore(this.#directory!, bytes, at, true) - 1);
  }

  page(index: number): KeyPage | Promise<void> {
    const known = this.#pages.get(index);
    if (known !== undefined) return known;
    const { meter } = this.#deps;
    const { offsets } = this.#directory!;
    const offset = offsets[index]!;
    const bytes = Buffer.allocUnsafe(offsets[index + 1]! - offset);
    if (!meter.beginRead(bytes.length))
      return this.#file.readAsync(bytes, offset).then((read) => void this.#expand(index, read));
    const count = this.#file.read(bytes, 0, bytes.length, offset);
    meter.endRead(count);
    return this.#expand(index, count === bytes.length ? bytes : bytes.subarray(0, count));
  }

  forgetPages(): void {
    this.#pages.clear();
  }

  close(): void {
    this.#file.close();
  }

  #expand(index: number, bytes: Buffer): KeyPage {
    const page = this.#decoder.block(bytes, this.#directory!.offsets[index]!);
    this.#deps.onExpanded(page.bytes.length);
    this.#pages.set(index, page);
    return page;
  }
}
