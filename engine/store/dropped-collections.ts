/**
 * Makes garbage of dropped collections. That has to wait until the log holds none of their records,
 * since those count against revisions in the segments, and so need them to be counted still.
 */
import { recordBytes } from '../../compaction/policy.js';
import { droppedTallies } from './space.js';
import type { StoreParts } from './store-parts.js';

export class DroppedCollections {
  readonly #parts: StoreParts;
  #ids: ReadonlySet<number> = new Set();
  /** No record of theirs comes after it. A write staged just before a drop took effect follows the drop. */
  #lastCommit: number = 0;

  constructor(parts: StoreParts) {
    this.#parts = parts;
  }

  get areNoted(): boolean {
    return this.#ids.size > 0;
  }

  /** A failed write gives its commit numbers back. */
  get lastCommit(): number {
    return Math.min(this.#lastCommit, this.#parts.path.log.stagedCommit);
  }

  get areCheckpointed(): boolean {
    return this.areNoted && this.#parts.state.manifest.state.checkpointedCommit >= this.lastCommit;
  }

  /** Takes those dropped so far. The log writer must be running. */
  note(): void {
    const { state, path } = this.#parts;
    this.#ids = new Set(droppedTallies(state).map(({ collectionId }) => collectionId));
    this.#lastCommit = path.log.stagedCommit;
  }

  /** Lets compaction drop the noted ones, if they are checkpointed, and has every segment recounted. */
  async release(): Promise<void> {
    if (!this.areNoted) return;
    const { state, path } = this.#parts;
    await path.maintenance.turn(async () => {
      if (!this.areCheckpointed) return;
      const manifest = state.manifest.state;
      // A replica that has rolled back may have one of them again.
      this.#ids = new Set([...this.#ids].filter((id) => state.catalog.byId(id) === undefined));
      manifest.tallies = manifest.tallies.filter(
        ({ collectionId }) => !this.#ids.has(collectionId),
      );
      if ([...this.#ids].some((id) => state.tallies.of(id).liveBytes > 0)) {
        for (const segment of manifest.segments) segment.needsRecount = recordBytes(segment) > 0;
      }
      for (const id of this.#ids) state.tallies.forget(id);
      this.#ids = new Set();
      path.maintenance.changed();
    });
  }
}
