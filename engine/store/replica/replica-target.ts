/** All that replication may do to a store. */
import { isDeepStrictEqual } from 'node:util';
import type { Compactor } from '../../../compaction/compactor.js';
import {
  type Catalog,
  type FailoverLog,
  type Membership,
  ownMembership,
  type Settings,
  withRole,
} from '../../../format/manifest.js';
import type { Snapshot } from '../../../format/replication.js';
import type { FencedError } from '../../../format/storage-errors.js';
import type { Piece } from '../../../wal/segments/segment-transfer.js';
import type { Checkpointer } from '../background/checkpointer.js';
import type { Calls } from '../calls.js';
import { branched, takeUuids } from '../history/failover-log.js';
import { KeyProbe } from '../keys/key-probe.js';
import type { Role } from '../role.js';
import type { CatalogWriter } from '../write/catalog-write.js';
import { CopiedRecords } from './copied-records.js';
import { SnapshotInstaller, type SnapshotInstallerDeps } from './snapshot-installer.js';

interface ReplicaTargetDeps extends SnapshotInstallerDeps {
  role: Role;
  calls: Calls;
  catalogWriter: CatalogWriter;
  checkpointer: Checkpointer;
  compactor: Compactor;
}

/** The history of the copy that this one is to follow. */
export interface Lead {
  logs: readonly FailoverLog[];
  catalog: Catalog;
  /** If given, this store stays the active copy, and takes these in place of `logs`. */
  ownLogs: readonly FailoverLog[] | undefined;
}

export class ReplicaTarget {
  readonly #deps: ReplicaTargetDeps;
  readonly #probe: KeyProbe;

  constructor(deps: ReplicaTargetDeps) {
    this.#deps = deps;
    this.#probe = new KeyProbe(deps.loader.seed);
  }

  /** A copy cannot roll back past what it has compacted, so compaction waits while it may have to. */
  pauseCompaction(isPaused: boolean): void {
    this.#deps.compactor.isPaused = isPaused;
  }

  /** Stores which epoch this copy is in, and how many copies the store has. */
  async setEpoch(epoch: number, copies: number, settings?: Settings): Promise<void> {
    const { versions, path, segmentLock } = this.#deps;
    this.#stageMembership({ epoch, copies });
    if (settings !== undefined) versions.stage({ settings });
    await path.begin();
    // The lock first finishes any save that an earlier snapshot has left undone.
    await segmentLock.run(() => versions.apply());
  }

  /** Joins a history that goes on from this copy's own. */
  async follow(lead: Lead): Promise<void> {
    await this.replaceCatalog(lead.catalog);
    this.#stageLogs(lead);
    await this.#deps.versions.apply();
  }

  /**
   * Joins any other history. `receive` gives the snapshot's records a message at a time, and then
   * undefined. It is called each time that this copy is ready for more.
   */
  async installSnapshot(
    lead: Lead,
    outline: Snapshot,
    receive: () => Promise<Piece[] | undefined>,
  ): Promise<void> {
    const { checkpointer, segmentLock, catalog } = this.#deps;
    await checkpointer.checkpointAll();
    await segmentLock.run(async () => {
      const installer = new SnapshotInstaller(this.#deps, outline);
      try {
        await installer.begin();
        for (let pieces; (pieces = await receive()) !== undefined;) await installer.add(pieces);
        const ids = lead.catalog.scopes.flatMap(({ collections }) =>
          collections.map(({ id }) => id),
        );
        await installer.install(lead.logs, ids, () => {
          this.#stageLogs(lead);
          catalog.replace(this.#withOwnDrops(lead.catalog));
        });
      } finally {
        installer.abandon();
      }
    });
  }

  /** Rejects unless each of the records is the next of its vBucket. They share one frame. */
  async append(records: Buffer): Promise<void> {
    await this.#deps.path.queue.submit(new CopiedRecords(this.#deps, this.#probe, records));
  }

  async replaceCatalog(theirs: Catalog): Promise<void> {
    const { catalog, catalogWriter } = this.#deps;
    const next = this.#withOwnDrops(theirs);
    if (!isDeepStrictEqual(next, catalog.current)) await catalogWriter.replace(next);
  }

  /** Notes how many copies the active copy says that there are. The next save stores it. */
  noteCopies(copies: number): void {
    this.#stageMembership({ copies });
  }

  /** Notes how far the active copy has synced its own log. The next save stores it. */
  noteActiveSynced(activeBranch: number, activeCommit: number): void {
    this.#stageMembership({ activeBranch, activeCommit });
  }

  /** Makes this the active copy from its next open on. */
  async becomeActive(epoch: number, copies: number): Promise<void> {
    const { path, versions } = this.#deps;
    await path.persisted();
    const failoverLogs = this.#branchedHere(epoch);
    await versions.apply({ failoverLogs, membership: ownMembership(epoch, copies) });
  }

  /** Starts a branch at this active copy's own end, after it failed to reach the start of one. */
  branchHere(): void {
    const { versions } = this.#deps;
    versions.stage({ failoverLogs: this.#branchedHere(versions.current.membership.epoch) });
  }

  /** Lets a store that was opened with `awaitsReclaim` take writes of its own. */
  endReclaim(): void {
    this.#deps.role.isReplica = false;
  }

  /** Ends reads and writes at once, and resolves when later opens will be refused too. */
  async fence(error: FencedError): Promise<void> {
    const { calls, health, versions } = this.#deps;
    calls.refuse(error);
    health.fail(error);
    this.#stageMembership({ fencedEpoch: error.epoch });
    await versions.apply();
  }

  #branchedHere(epoch: number): FailoverLog[] {
    const { runtime, versions, vbuckets } = this.#deps;
    const logs = withRole(versions.current.failoverLogs, 'active');
    return branched(runtime, logs, epoch, (id) => vbuckets[id]!.summary.highSeqno);
  }

  #stageMembership(change: Partial<Membership>): void {
    const { versions } = this.#deps;
    versions.stage({ membership: { ...versions.current.membership, ...change } });
  }

  #stageLogs({ logs, ownLogs }: Lead): void {
    const { versions, vbuckets } = this.#deps;
    const failoverLogs = ownLogs === undefined ? withRole(logs, 'replica') : [...ownLogs];
    versions.stage({ failoverLogs });
    takeUuids(vbuckets, failoverLogs);
    const { epoch, copies, activeEpoch } = versions.current.membership;
    if (activeEpoch === epoch || ownLogs !== undefined) return;
    versions.stage({ membership: { ...ownMembership(epoch, copies), activeEpoch: epoch } });
  }

  /** Drops are listed by commit number, and each copy has its own. */
  #withOwnDrops(theirs: Catalog): Catalog {
    const { drops, forgottenDropCommit } = this.#deps.catalog.current;
    return { ...theirs, drops, forgottenDropCommit };
  }
}
