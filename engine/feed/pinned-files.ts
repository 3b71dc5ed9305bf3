/**
 * The store's files as they stood at one moment, kept from removal for a feed that has an end.
 *
 * Compaction drops a revision once its key has a later one, which may lie past the feed's end. A
 * feed that read the new segment would miss that key. One that moved its end instead would meet its
 * consumer's own writes, and under continuous writes would never finish.
 */
import type { Segment } from '../../format/manifest.js';
import { DiskFullError } from '../../format/storage-errors.js';
import { CachedFile } from '../../wal/descriptor-cache.js';
import type { Generation } from '../../wal/log-files.js';
import { segmentFile } from '../../wal/store-files.js';
import type { Store } from '../store/store.js';
import type { VBucket } from '../store/vbucket.js';
import type { HistoryFiles } from './history-files.js';

export class PinnedFiles implements HistoryFiles {
  readonly checkpointedCommit: number;
  readonly logPositionOf: (commit: number) => number;
  readonly #store: Store;
  readonly #signal: AbortSignal | undefined;
  readonly #segments: readonly Segment[];
  readonly #generations: readonly Generation[];
  /** For the segments that compaction has replaced. */
  readonly #readers: Map<VBucket, CachedFile> = new Map();
  readonly #unpin: () => void;
  /** Set once the files are let go. Any later read throws it. */
  #end: Error | undefined;

  /** Keeps the history after commit number `after`, until `release`, the signal or `close()`. */
  constructor(store: Store, after: number, signal: AbortSignal | undefined) {
    const { manifest, vbuckets, logFiles, commits, place, pins } = store.state;
    this.#store = store;
    this.#signal = signal;
    this.checkpointedCommit = manifest.state.checkpointedCommit;
    this.logPositionOf = commits.snapshot();
    this.#segments = after < this.checkpointedCommit ? vbuckets.map(({ segment }) => segment) : [];
    this.#generations = logFiles.generations.filter(({ lastCommit }) => lastCommit > after);
    const paths = [
      ...this.#segments.flatMap(({ id }, vbucket) =>
        id === 0 ? [] : [segmentFile(place, vbucket, id).path],
      ),
      ...this.#generations.map(({ file }) => file.path),
    ];
    this.#unpin = pins.lend(paths, () => {
      const message = `the disk that holds ${place.folder} needed the room of the files that this feed was reading: go on with a new feed from its cursor`;
      this.#letGo(new DiskFullError(message));
    });
    store.closeListeners.add(this.release);
    signal?.addEventListener('abort', this.release);
  }

  segmentOf({ id }: VBucket): Segment {
    if (this.#end !== undefined) throw this.#end;
    return this.#segments[id]!;
  }

  segmentReaderOf(vbucket: VBucket): CachedFile {
    const { state } = this.#store;
    const { id } = this.segmentOf(vbucket);
    if (id === vbucket.segment.id) return state.segmentReaderOf(vbucket);
    if (!this.#readers.has(vbucket)) {
      const { path } = segmentFile(state.place, vbucket.id, id);
      this.#readers.set(vbucket, new CachedFile(state.runtime, path));
    }
    return this.#readers.get(vbucket)!;
  }

  generationHolding(position: number): Generation {
    if (this.#end !== undefined) throw this.#end;
    return this.#generations.findLast(({ start }) => start <= position)!;
  }

  readonly release = (): void => this.#letGo(new Error('the feed has ended'));

  #letGo(reason: Error): void {
    if (this.#end !== undefined) return;
    this.#end = reason;
    const store = this.#store;
    const { logFiles, pins, health } = store.state;
    store.closeListeners.delete(this.release);
    this.#signal?.removeEventListener('abort', this.release);
    for (const reader of this.#readers.values()) reader.close();
    for (const generation of this.#generations) {
      if (!logFiles.generations.includes(generation)) generation.reader.close();
    }
    this.#unpin();
    if (!pins.hasRemovable || health.failure !== undefined) return;
    // What cannot be removed now is tried again by the compactor, which reports the failure.
    void store.finishBeforeClose(store.path.maintenance.removeDiscarded()).catch(() => undefined);
  }
}
