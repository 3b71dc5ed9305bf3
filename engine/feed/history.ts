/** A store's synced records in commit order: from the segments as far as they go, then from the log. */
import type { StoreState } from '../store/store-state.js';
import type { HistoryFiles } from './history-files.js';
import { RecordWindow } from './record-window.js';
import { SegmentMerge } from './segment-merge.js';
import type { Stretch } from './stretch.js';

const LOG_WINDOW_BYTES: number = 128 * 1024;

export class History {
  readonly #state: StoreState;
  readonly #files: HistoryFiles;
  readonly #logWindow: RecordWindow = new RecordWindow(LOG_WINDOW_BYTES);
  #merge: SegmentMerge | undefined;

  constructor(state: StoreState, files: HistoryFiles) {
    this.#state = state;
    this.#files = files;
  }

  /** If it returns a promise, call it again afterwards. `fill` must follow with no `await` between. */
  prepare(after: number): Promise<void> | undefined {
    if (this.#merge === undefined || this.#merge.through <= after) {
      const isInLog = after >= this.#files.checkpointedCommit;
      this.#merge = isInLog ? undefined : new SegmentMerge(this.#state, this.#files);
    }
    return this.#merge?.needsPlacing ? this.#merge.place(after) : undefined;
  }

  /** Extends the stretch, at most to `through`. If it throws, what the stretch has is still good. */
  fill(stretch: Stretch, through: number): void {
    if (this.#merge !== undefined) return this.#merge.fill(stretch, through);
    while (!stretch.isFull && stretch.through < through) {
      const commit = stretch.through + 1;
      const position = this.#files.logPositionOf(commit);
      const generation = this.#files.generationHolding(position);
      const { reader, length } = generation;
      const record = this.#logWindow.recordAt(reader, generation.offsetOf(position), length);
      if (record.commit !== commit) throw record.damage('another record is in its place');
      stretch.offer(record, reader);
    }
  }
}
