/**
 * The one queue in which segments and indexes are written. A turn makes its files durable, changes
 * the manifest in memory, and has that committed before the files that it replaced are removed.
 */
import { keepAlive } from '../../wal/clock.js';
import type { Flusher } from '../../wal/flusher.js';
import { SerialQueue } from '../../wal/serial-queue.js';
import type { StoreState } from './store-state.js';

export class Maintenance {
  /** To segments and indexes. */
  bytesWritten: number = 0;
  readonly #state: StoreState;
  readonly #flusher: Flusher;
  readonly #turns: SerialQueue = new SerialQueue();
  #needsCommit: boolean = false;
  #replaced: string[] = [];

  constructor(state: StoreState, flusher: Flusher) {
    this.#state = state;
    this.#flusher = flusher;
  }

  /** A commit or a removal is still to be done. Any turn sees to it. */
  get isUnfinished(): boolean {
    return this.#needsCommit || this.#state.pins.hasRemovable;
  }

  turn<Result>(work: () => Promise<Result>): Promise<Result> {
    // The turn ahead may sleep on a timer that lets the process end, and a caller may wait for this one.
    const stopWaiting = keepAlive(this.#state.runtime.clock);
    return this.#turns.run(async () => {
      stopWaiting();
      const { failure } = this.#state.health;
      if (failure !== undefined) throw failure;
      // After a failed commit, one copy of the manifest may already list the last turn's bytes.
      // They must not be written again, so nothing else happens until the commit is through.
      await this.#finish();
      const result = await work();
      await this.#finish();
      return result;
    });
  }

  idle(): Promise<void> {
    return this.#turns.idle();
  }

  /** Says that the manifest has changed, and no longer lists these files. */
  changed(replaced: readonly string[] = []): void {
    this.#needsCommit = true;
    this.#replaced.push(...replaced);
  }

  commit(): Promise<void> {
    return this.#state.commitManifest(this.#flusher.durableCommit);
  }

  async removeDiscarded(): Promise<void> {
    const { pins, runtime } = this.#state;
    const paths = pins.removable();
    if (paths.length === 0) return;
    await runtime.runJob('removeFiles', paths);
    pins.removed(paths);
  }

  async #finish(): Promise<void> {
    if (this.#needsCommit) {
      await this.commit();
      this.#needsCommit = false;
      this.#state.pins.discard(this.#replaced.splice(0));
    }
    await this.removeDiscarded();
  }
}
