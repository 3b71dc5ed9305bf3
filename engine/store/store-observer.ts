import type { StagedRecord } from './task.js';

/** How a part above the store keeps something of its own in step with it. Neither call may fail. */
export interface StoreObserver {
  /** Called in the tick in which records become visible. One with no owner is a new catalog. */
  published(records: readonly StagedRecord[]): void;
  /** Called after the last write, while the folder is still held. */
  close(): Promise<void>;
}
