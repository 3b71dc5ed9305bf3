/** A store's synced records in commit order: from the segments as far as they go, then from the log. */
import type { KeyedPlace } from '../../../wal/folder/store-files.js';
import type { Runtime } from '../../runtime/runtime.js';
import { SecondTry } from '../keys/mending.js';
import type { HistoryFiles } from './history-files.js';
import type { RecordWindow } from './record-window.js';
import { SegmentMerge } from './segment-merge.js';
import type { Stretch } from './stretch.js';

const LOG_WINDOW_BYTES: number = 128 * 1024;

export class History {
  readonly files: HistoryFiles;
  readonly #newMerge: () => SegmentMerge;
  readonly #secondTry: SecondTry;
  #logWindow: RecordWindow;
  /** Of the damage that the last `fill` met. */
  #mend: Promise<void> | undefined;
  #merge: SegmentMerge | undefined;

  constructor(runtime: Runtime, place: KeyedPlace, files: HistoryFiles) {
    this.files = files;
    this.#secondTry = new SecondTry(files.mending);
    this.#logWindow = files.newWindow(LOG_WINDOW_BYTES);
    this.#newMerge = () => new SegmentMerge(runtime, place, files);
  }

  /** If it returns a promise, call it again afterwards. `fill` must follow with no `await` between. */
  prepare(after: number): Promise<void> | undefined {
    if (this.#mend !== undefined) return this.#mend;
    if (this.#merge === undefined || this.#merge.through <= after) {
      const isInLog = after >= this.files.version.checkpointedCommit;
      this.#merge = isInLog ? undefined : this.#newMerge();
    }
    if (!this.#merge?.needsPlacing) return undefined;
    return this.#merge
      .place(after)
      .catch((error: unknown) => this.#secondTry.after(error).then(this.#startAfresh));
  }

  /** Extends the stretch, at most to `through`. If it throws, what the stretch has is still good. */
  fill(stretch: Stretch, through: number): void {
    const after = stretch.through;
    try {
      this.#extend(stretch, through);
    } catch (error) {
      if (!this.#secondTry.isWorthIt(error)) throw error;
      // All of it is read again, so that no batch is split. If the damage is still there, it is then thrown.
      stretch.rewind(after);
      this.#mend = this.#secondTry.after(error).then(this.#startAfresh, this.#startAfresh);
    }
  }

  /** Windows may hold the bytes from before a mend. */
  readonly #startAfresh = (): void => {
    this.#merge = this.#mend = undefined;
    this.#logWindow = this.files.newWindow(LOG_WINDOW_BYTES);
  };

  #extend(stretch: Stretch, through: number): void {
    if (this.#merge !== undefined) return this.#merge.fill(stretch, through);
    while (!stretch.isFull && stretch.through < through) {
      stretch.offer(...this.files.logRecord(stretch.through + 1, this.#logWindow), this.files);
    }
  }
}
