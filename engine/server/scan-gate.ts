/**
 * Lets the scans of a store end before it moves to another node. They could not go on there, and
 * the SDK may pass off a scan that has failed as one that is complete.
 */
import { Failpoint, reach } from '../../wal/tasks/failpoints.js';
import { Refusal, Status } from './protocol/status.js';

/** The SDK asks for each batch as soon as it has the last, however slow its caller is. */
const ABANDONED_MS: number = 1000;
const DRAIN_MS_MAX: number = 60_000;

export class ScanGate {
  #shutAt: number | undefined;
  #readers: number = 0;
  #lastUsedAt: number = -Infinity;

  /** For a new scan. The SDK retries one that is refused. */
  enter(): void {
    if (this.#shutAt !== undefined)
      throw new Refusal(Status.TemporaryFailure, 'the vBucket is about to move');
    this.#lastUsedAt = performance.now();
  }

  during<Result>(read: Promise<Result>): Promise<Result> {
    return this.holdFor(read.finally(() => reach(Failpoint.ScanBatch)));
  }

  /** No scan counts as abandoned until `work` has settled. */
  async holdFor<Result>(work: Promise<Result>): Promise<Result> {
    this.#readers++;
    try {
      return await work;
    } finally {
      this.#readers--;
      this.#lastUsedAt = performance.now();
    }
  }

  /** Takes no new scans. Returns whether the others have ended, or have had their time. */
  shut(): boolean {
    const now = performance.now();
    this.#shutAt ??= now;
    return (
      (this.#readers === 0 && now - this.#lastUsedAt > ABANDONED_MS) ||
      now - this.#shutAt > DRAIN_MS_MAX
    );
  }

  open(): void {
    this.#shutAt = undefined;
  }
}
