/** A store's synced records in commit order: from the segments as far as they go, then from the log. */
import type { StoreState } from '../store/store-state.js';
import { RecordWindow } from './record-window.js';
import { SegmentMerge } from './segment-merge.js';
import type { Stretch } from './stretch.js';

const LOG_WINDOW_BYTES: number = 128 * 1024;

export class History {
  readonly #state: StoreState;
  readonly #logWindow: RecordWindow = new RecordWindow(LOG_WINDOW_BYTES);
  #merge: SegmentMerge | undefined;

  constructor(state: StoreState) {
    this.#state = state;
  }

  /** If it returns a promise, call it again afterwards. `fill` must follow with no `await` between. */
  prepare(after: number): Promise<void> | undefined {
    if (this.#merge === undefined || this.#merge.through <= after) {
      const isInLog = after >= this.#state.manifest.state.checkpointedCommit;
      this.#merge = isInLog ? undefined : new SegmentMerge(this.#state);
    }
    return this.#merge?.needsPlacing ? this.#merge.place(after) : undefined;
  }

  /** Extends the stretch, at most to `through`. If it throws, what the stretch has is still good. */
  fill(stretch: Stretch, through: number): void {
    if (this.#merge !== undefined) return this.#merge.fill(stretch, through);
    const { commits, logFiles } = this.#state;
    while (!stretch.isFull && stretch.through < through) {
      const commit = stretch.through + 1;
      const position = commits.positionOf(commit);
      const generation = logFiles.holding(position);
      const { reader, length } = generation;
      const record = this.#logWindow.recordAt(reader, generation.offsetOf(position), length);
      if (record.commit !== commit) throw record.damage('another record is in its place');
      stretch.offer(record, reader);
    }
  }
}
