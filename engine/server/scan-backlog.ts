/**
 * The SDK fetches a scan's items ahead of its caller, without limit. It passes a failure on only if
 * its caller is waiting for an item at that moment, and otherwise drops what it has queued and reports
 * the scan as complete. So a failure is held back until the client should have nothing left.
 */
import { setTimeout } from 'node:timers/promises';

const DELAY_MS_MIN: number = 500;
const MS_PER_ITEM: number = 0.1;
/** Below the SDK's timeout for a request of a scan. */
const DELAY_MS_MAX: number = 60_000;

/** One connection's. A client's scan is many scans here, one for each vBucket, and any of them may fail. */
export class ScanBacklog {
  #emptyAt: number = -Infinity;

  /** The client is taken to get as many from each of the other nodes. */
  noteSent(items: number, nodes: number): void {
    const now = performance.now();
    const emptyAt = Math.max(this.#emptyAt, now) + MS_PER_ITEM * items * nodes;
    this.#emptyAt = Math.min(emptyAt, now + DELAY_MS_MAX);
  }

  /** The items of the scan that has failed count in full, however long ago they were sent. */
  awaitEmpty(ownItems: number = 0): Promise<void> {
    const leftMs = Math.max(MS_PER_ITEM * ownItems, this.#emptyAt - performance.now());
    return setTimeout(Math.min(DELAY_MS_MAX, DELAY_MS_MIN + leftMs), undefined, { ref: false });
  }
}
