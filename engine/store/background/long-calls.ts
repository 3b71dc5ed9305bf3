/** `compact` and `backup`: the calls that take long, report progress, and can be called off. */
import type { Compactor } from '../../../compaction/compactor.js';
import { SyncFailedError } from '../../../format/storage-errors.js';
import { typedError } from '../../../wal/io/disk.js';
import { Cancellation, type ProgressOptions } from '../../../wal/tasks/cancellation.js';
import type { ExpiryPager } from '../expiry/expiry-pager.js';
import type { DiskReserve } from '../write/disk-reserve.js';
import { backUp, type BackupDeps, type BackupOptions, type BackupResult } from './backup.js';

export interface CompactResult {
  /** `stats().diskBytes` at the start and at the end. */
  bytesBefore: number;
  bytesAfter: number;
  /** Their difference, allowing for what was written meanwhile. */
  reclaimedBytes: number;
}

interface LongCallsDeps extends BackupDeps {
  reserve: DiskReserve;
  pager: ExpiryPager;
  compactor: Compactor;
}

export class LongCalls {
  readonly #deps: LongCallsDeps;
  readonly #running: Map<Cancellation, Promise<unknown>> = new Map();
  #isStopped: boolean = false;

  constructor(deps: LongCallsDeps) {
    this.#deps = deps;
  }

  compact(options: ProgressOptions): Promise<CompactResult> {
    const { health, space, reserve, path, pager, compactor } = this.#deps;
    return this.#run(options, async (cancellation) => {
      const bytesBefore = space.diskBytes;
      const writtenBefore = path.log.bytesWritten;
      try {
        reserve.measure();
        await pager.expireAll(cancellation);
        await compactor.compactAll(cancellation, options);
      } catch (error) {
        if (error instanceof SyncFailedError) health.fail(error);
        throw error;
      }
      const bytesAfter = space.diskBytes;
      const added = path.log.bytesWritten - writtenBefore;
      const reclaimedBytes = Math.max(0, bytesBefore + added - bytesAfter);
      return { bytesBefore, bytesAfter, reclaimedBytes };
    });
  }

  backup(folder: string, options: BackupOptions): Promise<BackupResult> {
    return this.#run(options, (cancellation) => backUp(this.#deps, folder, cancellation, options));
  }

  /** Calls them all off with `reason`, and waits until they have ended. */
  async stop(reason: Error): Promise<void> {
    this.#isStopped = true;
    for (const cancellation of this.#running.keys()) cancellation.cancel(reason);
    await Promise.allSettled(this.#running.values());
  }

  async #run<Result>(
    { signal }: ProgressOptions,
    work: (cancellation: Cancellation) => Promise<Result>,
  ): Promise<Result> {
    signal?.throwIfAborted();
    const cancellation = new Cancellation(this.#deps.runtime.clock, true);
    const cancel = (): void => cancellation.cancel(signal!.reason);
    signal?.addEventListener('abort', cancel);
    try {
      const outcome = work(cancellation);
      this.#running.set(cancellation, outcome);
      return await outcome;
    } catch (error) {
      cancellation.check();
      throw error instanceof Error ? typedError(error) : error;
    } finally {
      signal?.removeEventListener('abort', cancel);
      this.#running.delete(cancellation);
      // The call may have left files to remove, or made room.
      if (!this.#isStopped) this.#deps.compactor.review();
    }
  }
}
