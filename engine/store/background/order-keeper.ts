/** Keeps the runs few, and makes them again from the segments when they are gone or damaged. */
import { lengthOf } from '../../../compaction/space.js';
import type { Run } from '../../../format/manifest.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { ScratchFolder } from '../../../wal/folder/scratch-folder.js';
import { runFile } from '../../../wal/folder/store-files.js';
import { errnoOf, typedError } from '../../../wal/io/disk.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { mergeStart } from '../../../wal/runs/run-merge.js';
import type { RebuildMark } from '../../../wal/runs/run-rebuild.js';
import { Failpoint, reach } from '../../../wal/tasks/failpoints.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { KeyOrder } from '../order/key-order.js';
import type { Role } from '../role.js';
import type { SegmentLock } from './segment-lock.js';

interface OrderKeeperDeps {
  runtime: Runtime;
  health: Health;
  role: Role;
  versions: Versions;
  order: KeyOrder;
  segmentLock: SegmentLock;
  /** Where a read-only store has the runs that it makes. */
  scratch: ScratchFolder | undefined;
  freeBytes(): number;
  /** The collections whose keys must be kept. */
  keptCollectionIds(): number[];
  /** Those of the indexes whose entries must be kept. */
  indexSpaces(): number[];
  /** Opens the store for writing, and moves everything written so far into the segments. */
  checkpoint(): Promise<void>;
}

export class OrderKeeper {
  /** To runs, other than by checkpoints. */
  writtenBytes: number = 0;
  readonly #deps: OrderKeeperDeps;
  /** What stopped the last rebuild. Only a checkpoint or a snapshot after it can have taken that away. */
  #obstacle: { error: CorruptionError; checkpointedCommit: number } | undefined;

  constructor(deps: OrderKeeperDeps) {
    this.#deps = deps;
  }

  /** A replica is seldom scanned, and each snapshot that it takes would undo the work. */
  get isWorkDue(): boolean {
    const { needsOrder, runs } = this.#deps.versions.current;
    if (needsOrder) return !this.#deps.role.isReplica && this.#obstacle === undefined;
    const start = mergeStart(runs);
    return start !== undefined && this.#hasRoomToMerge(runs.slice(start));
  }

  /** Does one piece of the work that is due. The caller has the segment lock. */
  async work(): Promise<void> {
    const { needsOrder, runs } = this.#deps.versions.current;
    if (needsOrder) await this.#rebuild();
    else await this.#merge(mergeStart(runs)!);
  }

  /** Resolves once there are runs, and `damaged` is not among them. */
  async restore(damaged: Run | undefined): Promise<void> {
    const { versions, segmentLock, scratch, checkpoint } = this.#deps;
    try {
      if (scratch !== undefined) await scratch.make('put its keys in order again');
      // A damaged record may have been superseded since, which only the segments can show.
      else await checkpoint();
      await segmentLock.run(async () => {
        if (damaged !== undefined && versions.current.runs.includes(damaged)) this.#discard();
        const { needsOrder, checkpointedCommit } = versions.current;
        if (needsOrder && this.#obstacle?.checkpointedCommit !== checkpointedCommit)
          await this.#rebuild();
      });
    } catch (error) {
      throw scratch?.explain(error) ?? typedError(error);
    }
    if (versions.current.needsOrder && this.#obstacle !== undefined) throw this.#obstacle.error;
  }

  /** Leaves at most one run, with no key that is gone, unless the disk has no room for that. */
  mergeAll(): Promise<void> {
    const { versions, segmentLock, keptCollectionIds } = this.#deps;
    return segmentLock.run(async () => {
      const { runs, tallies } = versions.current;
      const kept = new Set(keptCollectionIds());
      const documents = tallies.reduce(
        (sum, tally) => sum + (kept.has(tally.collectionId) ? tally.documents : 0),
        0,
      );
      const hasGarbage = runs.length > 1 || (runs.length === 1 && runs[0]!.keys > documents);
      if (hasGarbage && this.#hasRoomToMerge(runs)) await this.#merge(0);
    });
  }

  /** A merge can wait, so it leaves room for the removals and rewrites that free a full disk. */
  #hasRoomToMerge(runs: readonly Run[]): boolean {
    return 2 * lengthOf(runs) <= this.#deps.freeBytes();
  }

  async #merge(start: number): Promise<void> {
    const { runtime, health, versions, keptCollectionIds } = this.#deps;
    const { place } = versions;
    const id = await versions.newFileId();
    const { runs } = versions.current;
    try {
      await reach(Failpoint.RunWrite);
      const job = {
        place,
        id,
        runs: runs.slice(start),
        keepsRemovals: start > 0,
        spaces: [...keptCollectionIds(), ...this.#deps.indexSpaces()],
      };
      const merged = await runtime.runJob('mergeRuns', job);
      this.#install(runs.slice(0, start), merged === undefined ? [] : [merged]);
    } catch (error) {
      const isUnreadable =
        errnoOf(error) === 'EIO' && (error as NodeJS.ErrnoException).syscall === 'read';
      if (!(error instanceof CorruptionError) && !isUnreadable) throw error;
      health.notify(typedError(error));
      this.#discard();
    } finally {
      versions.abandonUnlessListed(runFile(place, id));
    }
  }

  async #rebuild(): Promise<void> {
    const { runtime, health, versions, keptCollectionIds } = this.#deps;
    const { place } = versions;
    const { segments, checkpointedCommit } = versions.current;
    const ids: number[] = [];
    const runs: Run[] = [];
    try {
      for (let from: RebuildMark | undefined = { vbucket: 0, offset: 0 }; from !== undefined;) {
        const id = await versions.newFileId();
        ids.push(id);
        await reach(Failpoint.RunWrite);
        const { run, next }: { run: Run | undefined; next: RebuildMark | undefined } =
          await runtime.runJob('rebuildRun', {
            place,
            segments,
            collectionIds: keptCollectionIds(),
            from,
            id,
          });
        if (run !== undefined) runs.push(run);
        from = next;
      }
      this.#obstacle = undefined;
      this.#install([], runs);
    } catch (error) {
      if (!(error instanceof CorruptionError)) throw error;
      this.#obstacle = { error, checkpointedCommit };
      health.notify(error);
    } finally {
      for (const id of ids) versions.abandonUnlessListed(runFile(place, id));
    }
  }

  #install(kept: readonly Run[], written: readonly Run[]): void {
    const { versions, order, segmentLock } = this.#deps;
    segmentLock.checkHeld();
    versions.stage({ runs: [...kept, ...written], needsOrder: false });
    order.follow();
    for (const { length } of written) this.writtenBytes += length;
  }

  #discard(): void {
    this.#deps.versions.stage({ runs: [], needsOrder: true });
    this.#deps.order.follow();
  }
}
