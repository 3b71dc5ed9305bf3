/**
 * Ends the transactions whose ranges a write changes, in the tick in which readers come to see that
 * write, and has writes wait for the transactions that must not be overtaken.
 */
import { TransactionBypassError } from '../../../format/storage-errors.js';
import type { KeyHolder, OrderChange } from '../keys/key-states.js';
import type { Watchers } from '../write/publisher.js';
import type { RangeGuards } from '../write/stager.js';
import type { StagedRecord, WriteOp } from '../write/write-op.js';
import { PrefixMap, sortKeyAt } from './prefix-map.js';
import { type ReadRanges, someSortKey } from './read-ranges.js';

export interface RangeReader extends KeyHolder {
  readonly ranges: ReadRanges;
  abort(reason: unknown): void;
  conflict(cause: string, collectionId?: number): void;
}

export class RangeWatch implements RangeGuards {
  /** Those that run again after a conflict over a range. They would never commit beside a steady writer. */
  readonly favoured: Set<RangeReader> = new Set();
  readonly #watchers: Watchers;
  readonly #readers: Set<RangeReader> = new Set();
  readonly #byPrefix: PrefixMap<RangeReader> = new PrefixMap();
  /**
   * Those that wait for their durability, with their commits. A write to one of their ranges comes
   * after them in the serial order, so no reader may see it first.
   */
  readonly #committing: Map<RangeReader, WriteOp> = new Map();
  /** The writes that have had to wait for one of those, longest first. */
  readonly #heldOff: Map<WriteOp, OrderChange> = new Map();

  constructor(watchers: Watchers) {
    this.#watchers = watchers;
  }

  get isGuarding(): boolean {
    return this.favoured.size + this.#committing.size > 0;
  }

  watch(reader: RangeReader, prefix: string): void {
    this.#readers.add(reader);
    this.#byPrefix.add(prefix, reader);
    this.#watchers.add(this.#beforeShown);
  }

  guardUntilShown(reader: RangeReader, commit: WriteOp): void {
    this.favoured.delete(reader);
    if (this.#readers.has(reader)) this.#committing.set(reader, commit);
  }

  forget(reader: RangeReader): void {
    this.favoured.delete(reader);
    if (!this.#readers.delete(reader)) return;
    this.#committing.delete(reader);
    for (const prefix of reader.ranges.prefixes) this.#byPrefix.delete(prefix, reader);
    if (this.#readers.size === 0) this.#watchers.delete(this.#beforeShown);
  }

  wouldUpsetFavoured(writer: RangeReader, change: OrderChange): boolean {
    if (this.favoured.has(writer)) return false;
    return [...this.favoured].some(({ ranges }) => ranges.areChangedBy(change));
  }

  holdsOff(op: WriteOp, change: OrderChange): boolean {
    const readers = this.#readersChangedBy(change);
    if (readers.some((reader) => this.#committing.get(reader)?.isSettled === false)) {
      this.#heldOff.set(op, change);
      return true;
    }
    // A transaction gives way to a favoured one instead, and lets go of its keys.
    if (op.isTransaction || this.favoured.has(op.origin as RangeReader)) return false;
    // A write keeps its keys while it waits, so it must not wait for one who may need them.
    return readers.some(
      (reader) =>
        this.favoured.has(reader) && reader.awaitedKeys().every((state) => state.isBeingWritten),
    );
  }

  /** Whether a commit has to let a write go first, which commits that overlap would hold off for ever. */
  owesTurn(reader: RangeReader, commit: WriteOp): boolean {
    if (this.favoured.has(reader)) return false;
    for (const [op, change] of this.#heldOff) {
      if (op === commit) break;
      if (op.isSettled) this.#heldOff.delete(op);
      else if (reader.ranges.areChangedBy(change)) return true;
    }
    return false;
  }

  #readersChangedBy(change: OrderChange): RangeReader[] {
    const near = new Set<RangeReader>();
    someSortKey(change, true, (bytes, at) => {
      for (const reader of this.#byPrefix.matching(sortKeyAt(bytes, at))) near.add(reader);
      return false;
    });
    return [...near].filter(({ ranges }) => ranges.areChangedBy(change));
  }

  readonly #beforeShown = ({ state }: StagedRecord): void => {
    const { key, collectionId, origin } = state!;
    for (const reader of this.#readersChangedBy(state!)) {
      if (this.#committing.has(reader)) continue;
      if (origin !== reader) {
        reader.conflict(
          `a write to ${JSON.stringify(key)} changed a range that it had read`,
          collectionId,
        );
        continue;
      }
      reader.abort(
        new TransactionBypassError(
          `the transaction's function wrote ${JSON.stringify(key)} outside the transaction, which changed a range that it had read: use tx.collection()`,
        ),
      );
    }
  };
}
