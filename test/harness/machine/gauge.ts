/** Counts what one simulated process does to its store, as far as that shows in its jobs and on its disk. */
import type { JobInput, JobName } from '../../../engine/runtime/jobs.js';
import type { StorageCounts } from '../storage-counts.js';
import type { SimulatedDisk } from './disk.js';

export type PooledCall = 'pooledReads' | 'pooledOverwrites';

export class Gauge {
  readonly #disk: SimulatedDisk;
  readonly #storeFolder: string;
  readonly #counts: StorageCounts;
  readonly #purgedBackups: Set<string> = new Set();
  /** The value files that the store has rewritten. Removing one of these is no collection of a whole file. */
  readonly #rewrittenIds: Set<number> = new Set();

  constructor(disk: SimulatedDisk, storeFolder: string, counts: StorageCounts) {
    this.#disk = disk;
    this.#storeFolder = storeFolder;
    this.#counts = counts;
  }

  /** Counts a call on a document if the first thing that it does is to start a read in the thread pool. */
  readonly countIfPooled = <Result>(kind: PooledCall, call: () => Result): Result => {
    const before = this.#disk.pooledReads;
    const result = call();
    if (this.#disk.pooledReads > before) this.#counts[kind]++;
    return result;
  };

  jobEnded(name: JobName, input: JobInput<JobName>): void {
    const counts = this.#counts;
    if (name === 'removeFiles') {
      for (const path of input as JobInput<'removeFiles'>) {
        const id = path.startsWith(this.#storeFolder) && /values-(\d+)\.val$/.exec(path)?.[1];
        if (id && !this.#rewrittenIds.has(Number(id))) counts.valueRemovals++;
      }
    }
    if (typeof input !== 'object' || !('place' in input)) return;

    const { folder } = input.place;
    if (folder !== this.#storeFolder) {
      if (name !== 'planRewrites' || this.#purgedBackups.has(folder)) return;
      this.#purgedBackups.add(folder);
      counts.purgedBackups++;
    } else if (name === 'mergeRuns') {
      counts.runMerges++;
    } else if (name === 'rebuildRun') {
      counts.runRebuilds++;
    } else if (name === 'rewriteValues') {
      this.#rewrittenIds.add((input as JobInput<'rewriteValues'>).source.id);
      counts.valueRewrites++;
    }
  }
}
