/** All that replication may do to a store. */
import { isDeepStrictEqual } from 'node:util';
import type { Compactor } from '../../../compaction/compactor.js';
import {
  type Catalog,
  type FailoverLog,
  type Membership,
  ownMembership,
  isSoundCodebook,
  type Settings,
  type StoredCodebook,
  withRole,
} from '../../../format/manifest.js';
import { malformed, type Snapshot } from '../../../format/replication.js';
import type { FencedError } from '../../../format/storage-errors.js';
import type { Piece } from '../../../wal/segments/segment-transfer.js';
import type { Checkpointer } from '../background/checkpointer.js';
import type { Calls } from '../calls.js';
import { branched, takeUuids } from '../history/failover-log.js';
import type { Role } from '../role.js';
import type { CatalogWriter } from '../write/catalog-write.js';
import { CopiedRecords } from './copied-records.js';
import type { ReceivedPrepares } from './sent-prepares.js';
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
  codebooks: readonly StoredCodebook[];
  /** If given, this store stays the active copy, and takes these in place of `logs`. */
  ownLogs: readonly FailoverLog[] | undefined;
}

export class ReplicaTarget {
  readonly #deps: ReplicaTargetDeps;

  constructor(deps: ReplicaTargetDeps) {
    this.#deps = deps;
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
    await this.takeCodebooks(lead.codebooks);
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
    checkCodebooks(lead.codebooks);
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
          this.#stageCodebooks(lead.codebooks);
          if (this.#revives(lead.catalog)) this.#unloadLookups();
          catalog.replace(this.#withOwnDrops(lead.catalog));
        });
      } finally {
        installer.abandon();
      }
    });
  }

  /** Rejects unless each of the records is the next of its vBucket. They share one frame. */
  async append(records: Buffer, prepares: ReceivedPrepares): Promise<void> {
    await this.#deps.path.queue.submit(new CopiedRecords(this.#deps, records, prepares));
  }

  async replaceCatalog(theirs: Catalog): Promise<void> {
    const { catalogWriter, loader } = this.#deps;
    const revives = this.#revives(theirs);
    // Not in a turn: the write may wait for a checkpoint, which needs one.
    await catalogWriter.replace(theirs);
    if (!revives) return;
    this.#unloadLookups();
    // A lookup that was loading meanwhile has left keys out too.
    await loader.turns.run(async () => this.#unloadLookups());
  }

  /** Resolves once they are saved, which must come before any record that needs one. */
  async takeCodebooks(theirs: readonly StoredCodebook[]): Promise<void> {
    const { versions } = this.#deps;
    checkCodebooks(theirs);
    this.#stageCodebooks(theirs);
    if (versions.saved.codebooks !== versions.current.codebooks) await versions.apply();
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

  /**
   * Another codebook under the same number was made on a branch of history that the lead does not
   * have, so no record that this copy keeps can need it.
   */
  #stageCodebooks(theirs: readonly StoredCodebook[]): void {
    const { versions } = this.#deps;
    const { codebooks, codebookCeiling } = versions.current;
    const byNumber = new Map(codebooks.map((own) => [own.number, own]));
    const fresh = theirs
      .map((each) => ({ ...each, dictionary: Buffer.from(each.dictionary) }))
      .filter((each) => !isSameCodebook(each, byNumber.get(each.number)));
    if (fresh.length === 0) return;
    for (const each of fresh) byNumber.set(each.number, each);
    versions.stage({
      codebooks: [...byNumber.values()].sort((a, b) => a.number - b.number),
      codebookCeiling: Math.max(codebookCeiling, ...byNumber.keys()),
    });
  }

  /** Whether it lists a collection that this copy has dropped. A failover can undo a drop. */
  #revives({ scopes }: Catalog): boolean {
    const { catalog } = this.#deps;
    return scopes.some(({ collections }) =>
      collections.some(({ id }) => id < catalog.current.nextId && !catalog.has(id)),
    );
  }

  /** Lookups leave out the keys of dropped collections, so they are loaded again when one is back. */
  #unloadLookups(): void {
    for (const vbucket of this.#deps.vbuckets) vbucket.lookup = undefined;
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
    const { versions, vbuckets, order } = this.#deps;
    // Another copy's records come without their index entries.
    order.loseEntries();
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

function checkCodebooks(codebooks: readonly StoredCodebook[]): void {
  if (!codebooks.every(isSoundCodebook)) throw malformed('a codebook that is not one');
}

function isSameCodebook(a: StoredCodebook, b: StoredCodebook | undefined): boolean {
  return (
    a.collectionId === b?.collectionId &&
    isDeepStrictEqual(a.shapes, b.shapes) &&
    Buffer.compare(a.dictionary, b.dictionary) === 0
  );
}
