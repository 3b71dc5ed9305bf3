/** `compact` and `backup`: the calls that take long, report progress, and can be called off. */
import type { Compactor } from '../../../compaction/compactor.js';
import { SyncFailedError } from '../../../format/storage-errors.js';
import type { Cancellation, ProgressOptions } from '../../../wal/tasks/cancellation.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Runtime } from '../../runtime/runtime.js';
import { backUp, type BackupOptions, type BackupResult } from '../backup/backup.js';
import { runCancellable } from '../backup/cancellable.js';
import { type FilePin, type PinDeps, pinFiles } from '../backup/pin.js';
import type { ExpiryPager } from '../expiry/expiry-pager.js';
import type { DiskReserve } from '../write/disk-reserve.js';

export interface CompactResult {
  /** `stats().diskBytes` at the start and at the end. */
  bytesBefore: number;
  bytesAfter: number;
  /** Their difference, allowing for what was written meanwhile. */
  reclaimedBytes: number;
}

interface LongCallsDeps extends PinDeps {
  runtime: Runtime;
  health: Health;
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
    const { runtime, health, versions } = this.#deps;
    return this.#run(options, async (cancellation) => {
      const pin = await pinFiles(this.#deps);
      const source = {
        folder: versions.place.folder,
        files: pin.files,
        onCopied: pin.releaseFile,
        onDamage: (damage: Error): void => void health.noteIfDamage(damage),
      };
      try {
        return await backUp(runtime, source, folder, cancellation, options);
      } catch (error) {
        throw health.noteIfDamage(error);
      } finally {
        pin.release();
      }
    });
  }

  pinFiles(): Promise<FilePin> {
    return this.#run({}, async (cancellation) => {
      const pin = await pinFiles(this.#deps);
      const release = (): void => {
        pin.release();
        this.#review();
      };
      if (cancellation.isCancelled) release();
      cancellation.check();
      return { files: pin.files, release };
    });
  }

  /** Calls them all off with `reason`, and waits until they have ended. */
  async stop(reason: Error): Promise<void> {
    this.#isStopped = true;
    for (const cancellation of this.#running.keys()) cancellation.cancel(reason);
    await Promise.allSettled(this.#running.values());
  }

  #run<Result>(
    { signal }: ProgressOptions,
    work: (cancellation: Cancellation) => Promise<Result>,
  ): Promise<Result> {
    return runCancellable(this.#deps.runtime.clock, signal, async (cancellation) => {
      try {
        const outcome = work(cancellation);
        this.#running.set(cancellation, outcome);
        return await outcome;
      } finally {
        this.#running.delete(cancellation);
        this.#review();
      }
    });
  }

  /** A call may have left files to remove, or made room. */
  #review(): void {
    if (!this.#isStopped) this.#deps.compactor.review();
  }
}
