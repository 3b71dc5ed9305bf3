/**
 * Lets one piece of work at a time write segments and indexes. The work makes its files durable and
 * stages a version that lists them. The lock saves that version, and removes the files it replaced.
 */
import { isOutOfSpace } from '../../../wal/io/disk.js';
import { invariant } from '../../../format/invariant.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { keepAlive } from '../../../wal/io/clock.js';
import type { Health } from '../../../wal/tasks/health.js';
import { SerialQueue } from '../../../wal/tasks/serial-queue.js';
import type { Runtime } from '../../runtime/runtime.js';

export class SegmentLock {
  readonly #runtime: Runtime;
  readonly #versions: Versions;
  readonly #health: Health;
  readonly #turns: SerialQueue = new SerialQueue();
  #isHeld: boolean = false;

  constructor(runtime: Runtime, versions: Versions, health: Health) {
    this.#runtime = runtime;
    this.#versions = versions;
    this.#health = health;
  }

  /** A save or a removal is still to be done. The next `run` does it. */
  get hasUnfinishedWork(): boolean {
    return this.#versions.hasUnsavedFiles || this.#versions.hasRemovableFiles;
  }

  run<Result>(work: () => Promise<Result>): Promise<Result> {
    // Keep the process alive while queued: the running work may sleep on a timer that does not.
    const stopWaiting = keepAlive(this.#runtime.clock);
    return this.#turns.run(async () => {
      stopWaiting();
      if (this.#health.failure !== undefined) throw this.#health.failure;
      this.#isHeld = true;
      try {
        // After a failed save, one copy of the manifest may already list the last work's bytes.
        // They must not be written again, so nothing else happens until a save has succeeded.
        await this.#finish();
        const result = await work();
        await this.#finish();
        return result;
      } catch (error) {
        // What the work has abandoned would keep the last of the room until the next run.
        if (isOutOfSpace(error)) await this.removeObsoleteFiles().catch(() => undefined);
        throw this.#health.noteIfBug(error);
      } finally {
        this.#isHeld = false;
      }
    });
  }

  checkHeld(): void {
    invariant(this.#isHeld, 'segments change only under the segment lock');
  }

  idle(): Promise<void> {
    return this.#turns.idle();
  }

  removeObsoleteFiles(): Promise<void> {
    return this.#versions.removeObsolete((paths) => this.#runtime.runJob('removeFiles', paths));
  }

  async #finish(): Promise<void> {
    if (this.#versions.hasUnsavedFiles) await this.#versions.apply();
    await this.removeObsoleteFiles();
  }
}
