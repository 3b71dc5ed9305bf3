/** A store's synced records in commit order: from the segments as far as they go, then from the log. */
import type { KeyedPlace } from '../../../wal/folder/store-files.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { HistoryFiles } from './history-files.js';
import type { RecordWindow } from './record-window.js';
import { SegmentMerge } from './segment-merge.js';
import type { Stretch } from './stretch.js';

const LOG_WINDOW_BYTES: number = 128 * 1024;

export class History {
  readonly files: HistoryFiles;
  readonly #newMerge: () => SegmentMerge;
  readonly #logWindow: RecordWindow;
  #merge: SegmentMerge | undefined;

  constructor(runtime: Runtime, place: KeyedPlace, files: HistoryFiles) {
    this.files = files;
    this.#logWindow = files.newWindow(LOG_WINDOW_BYTES);
    this.#newMerge = () => new SegmentMerge(runtime, place, files);
  }

  /** If it returns a promise, call it again afterwards. `fill` must follow with no `await` between. */
  prepare(after: number): Promise<void> | undefined {
    if (this.#merge === undefined || this.#merge.through <= after) {
      const isInLog = after >= this.files.version.checkpointedCommit;
      this.#merge = isInLog ? undefined : this.#newMerge();
    }
    return this.#merge?.needsPlacing ? this.#merge.place(after) : undefined;
  }

  /** Extends the stretch, at most to `through`. If it throws, what the stretch has is still good. */
  fill(stretch: Stretch, through: number): void {
    if (this.#merge !== undefined) return this.#merge.fill(stretch, through);
    while (!stretch.isFull && stretch.through < through) {
      stretch.offer(...this.files.logRecord(stretch.through + 1, this.#logWindow), this.files);
    }
  }
}
