/**
 * Makes garbage of dropped collections. That has to wait until the log holds none of their records,
 * since those count against revisions in the segments, and so need them to be counted still.
 */
import { Failpoint, reach } from '../../../wal/tasks/failpoints.js';
import type { SpaceAccounts } from '../../../compaction/space.js';
import type { Tallies } from '../../../format/summary.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import { amendSegments } from '../keys/segments.js';
import type { VBucket } from '../keys/vbucket.js';
import type { SegmentLock } from './segment-lock.js';

export interface DroppedCollectionsDeps {
  versions: Versions;
  catalog: LiveCatalog;
  tallies: Tallies;
  vbuckets: readonly VBucket[];
  space: SpaceAccounts;
  segmentLock: SegmentLock;
}

export class DroppedCollections {
  readonly #deps: DroppedCollectionsDeps;
  readonly #log: { readonly stagedCommit: number };
  #ids: number[] = [];
  #lastCommit: number = 0;

  constructor(deps: DroppedCollectionsDeps, log: { readonly stagedCommit: number }) {
    this.#deps = deps;
    this.#log = log;
  }

  get areNoted(): boolean {
    return this.#ids.length > 0;
  }

  /** No record of the noted collections comes after this commit number. */
  get lastCommit(): number {
    // A failed write gives its commit numbers back.
    return Math.min(this.#lastCommit, this.#log.stagedCommit);
  }

  get areCheckpointed(): boolean {
    return this.areNoted && this.#deps.versions.current.checkpointedCommit >= this.lastCommit;
  }

  /** Notes the collections that have been dropped so far. The log writer must be running. */
  note(): void {
    this.#ids = this.#deps.space.droppedTallies().map(({ collectionId }) => collectionId);
    // A write that was staged just before a drop took effect follows the drop in the log.
    this.#lastCommit = this.#log.stagedCommit;
  }

  /** Lets compaction drop the noted ones, if they are checkpointed, and has every segment recounted. */
  async release(): Promise<void> {
    const { versions, catalog, tallies, vbuckets, segmentLock } = this.#deps;
    if (!this.areNoted) return;
    await reach(Failpoint.DropRelease);
    await segmentLock.run(async () => {
      if (!this.areCheckpointed) return;
      // A replica that has rolled back may have one of them again.
      const ids = new Set(this.#ids.splice(0).filter((id) => !catalog.has(id)));
      versions.stage({
        tallies: versions.current.tallies.filter(({ collectionId }) => !ids.has(collectionId)),
      });
      this.#forgetCodebooks();
      if ([...ids].some((id) => tallies.of(id).liveBytes > 0)) {
        amendSegments(versions, vbuckets, ({ segment }) => ({
          needsRecount: segment.summary.totalBytes > 0,
        }));
      }
      for (const id of ids) tallies.forget(id);
    });
  }

  /** A replica may have a codebook before it has heard of its collection, so that one is not taken for dropped. */
  #forgetCodebooks(): void {
    const { versions, catalog } = this.#deps;
    const { codebooks, tallies } = versions.current;
    const kept = codebooks.filter(
      ({ collectionId: id }) =>
        catalog.has(id) ||
        id >= catalog.current.nextId ||
        tallies.some((tally) => tally.collectionId === id),
    );
    if (kept.length < codebooks.length) versions.stage({ codebooks: kept });
  }
}

/** A dropped collection is kept while it has a tally, since the log may yet refer to its records. */
export function keptCollectionIds(catalog: LiveCatalog, versions: Versions): number[] {
  return [
    ...catalog.all().map(({ id }) => id),
    ...versions.current.tallies.map(({ collectionId }) => collectionId),
  ];
}
