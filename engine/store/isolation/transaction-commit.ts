/** Checks that all that a transaction has read is still so, and stages its writes in the same tick. */
import { Mark } from '../../../format/record.js';
import type { Clock } from '../../../wal/io/clock.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { KeyStates } from '../keys/key-states.js';
import type { LiveIndexes } from '../order/live-indexes.js';
import type { ReadView } from '../read/read-view.js';
import { orderChangeOf, type Stager } from '../write/stager.js';
import { type Preparer, type WriteControls, WriteOp } from '../write/write-op.js';
import type { WritePath } from '../write/write-path.js';
import type { DraftedWrite, HeldDocument } from './held-document.js';
import type { HeldKeys } from './held-keys.js';
import type { RangeReader, RangeWatch } from './range-watch.js';
import { DurabilityLevel } from '../write/durability-level.js';

export interface TransactionCommitDeps {
  clock: Clock;
  catalog: LiveCatalog;
  states: KeyStates;
  indexes: LiveIndexes;
  view: ReadView;
  stager: Stager;
  preparer: Preparer;
  path: WritePath;
  rangeWatch: RangeWatch;
}

type Committer = RangeReader & { readonly held: HeldKeys };

export class TransactionCommit extends WriteOp<void> {
  /** Nothing can call the transaction off any more. */
  isDecided: boolean = false;
  readonly #deps: TransactionCommitDeps;
  readonly #transaction: Committer;
  readonly #written: ReadonlySet<HeldDocument>;
  #isSubmitted: boolean = false;

  constructor(
    deps: TransactionCommitDeps,
    controls: WriteControls,
    transaction: Committer,
    written: ReadonlySet<HeldDocument>,
  ) {
    super(controls);
    this.#deps = deps;
    this.#transaction = transaction;
    this.#written = written;
  }

  override get isTransaction(): boolean {
    return true;
  }

  /** A transaction is as durable as the most durable of its writes asks to be. */
  raiseTo({ level, replicas }: WriteControls): void {
    const { controls } = this;
    controls.level = Math.max(controls.level, level);
    if (replicas === undefined) return;
    controls.replicas = {
      received: Math.max(replicas.received, controls.replicas?.received ?? 0),
      persisted: Math.max(replicas.persisted, controls.replicas?.persisted ?? 0),
    };
  }

  run(): Promise<void> {
    this.#isSubmitted = true;
    return this.#deps.path.queue.submit(this);
  }

  cancel(reason: unknown): void {
    if (this.#isSubmitted) this.#deps.path.queue.fail(this, reason as Error);
  }

  attempt(): void {
    const { stager, preparer, path, rangeWatch } = this.#deps;
    const transaction = this.#transaction;
    const outdated = this.#outdated();
    if (outdated !== undefined) return transaction.conflict(outdated);
    // Such a write comes before this one in the log. Once it is published, it is a conflict.
    if (this.#isRangeBeingWritten() || rangeWatch.owesTurn(transaction, this))
      return path.queue.waitForWork(this, path.progress(), false);

    const writes: DraftedWrite[] = [];
    for (const { write } of this.#written) if (write !== undefined) writes.push(write);
    if (writes.length > 0) preparer.checkPossible(this.controls);
    if (!stager.clear(this, writes)) return;
    for (const { claim, draft } of rangeWatch.favoured.size > 0 ? writes : []) {
      if (rangeWatch.wouldUpsetFavoured(transaction, orderChangeOf(claim, draft)))
        return transaction.conflict(
          'another transaction had its turn with a range that it writes to',
          claim.collectionId,
        );
    }

    this.isDecided = true;
    this.waitingSince = undefined;
    if (this.controls.level === DurabilityLevel.None || writes.length === 0)
      rangeWatch.forget(transaction);
    else rangeWatch.guardUntilShown(transaction, this);
    for (const [index, { claim, draft, cas }] of writes.entries()) {
      if (index < writes.length - 1) draft.record.marks = Mark.BatchContinues;
      stager.stage(claim, draft, cas);
    }
    // What it has read may have been written with no durability.
    if (writes.length === 0)
      path.queue.succeed(this, this.needsSync ? path.persisted() : undefined);
  }

  /** Holding a key stops neither its collection from being dropped nor its document from expiring. */
  #outdated(): string | undefined {
    const { catalog, view, indexes } = this.#deps;
    for (const { claim } of this.#transaction.held.documents) {
      if (!catalog.has(claim.collectionId)) return 'a collection that it used was dropped';
      if (claim.exists && !view.shows(claim))
        return `document ${JSON.stringify(claim.key)} expired`;
    }
    for (const { collectionId, space } of this.#transaction.ranges.traversals) {
      const isWatched =
        space === collectionId
          ? catalog.has(space)
          : indexes.of(collectionId).some((index) => index.space === space);
      if (!isWatched) return 'a collection or an index that it read was dropped or filled again';
    }
    return undefined;
  }

  #isRangeBeingWritten(): boolean {
    const { ranges } = this.#transaction;
    return (
      ranges.count > 0 &&
      this.#deps.states.beingWrittenIn(undefined).some((state) => ranges.areChangedBy(state))
    );
  }
}
