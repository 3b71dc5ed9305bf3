/**
 * Keeps unique tuples for documents that are bound to take them in a later write, which must not be
 * refused. No pledge is stored, so whoever made one makes it again after an open.
 *
 * Invariant: a tuple's pledges are all for one document. While any stands, no other document's write of the tuple is staged.
 */
import { TemporaryFailureError } from '../../../format/errors.js';
import { RecordKind } from '../../../format/record.js';
import { UniqueIndexError } from '../../../format/storage-errors.js';
import type { Xattrs } from '../../../format/value.js';
import type { Pacer } from '../../../wal/tasks/pacer.js';
import type { Calls } from '../calls.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { KeyStates } from '../keys/key-states.js';
import { type LiveIndex, reservationOf } from '../order/live-indexes.js';
import type { ReadView } from '../read/read-view.js';

/** A key whose current record, which may be a tombstone, says whether a pledge is still needed. */
export interface Witness {
  collectionId: number;
  key: string;
  confirms(xattrs: Xattrs): boolean;
}

export interface Pledge {
  index: LiveIndex;
  tuple: string;
  key: string;
  /** It stands for as long as all of them confirm it. */
  witnesses: readonly Witness[];
}

interface TuplePledgesDeps {
  calls: Calls;
  pacer: Pacer;
  catalog: LiveCatalog;
  states: KeyStates;
  view: ReadView;
}

export class TuplePledges {
  readonly #deps: TuplePledgesDeps;
  /** No set is empty. A request that is sent again adds a pledge, and if it fails withdraws only that one. */
  readonly #byReservation: Map<string, Set<Pledge>> = new Map();
  /** What each witness said of the last record that it saw. Thousands of pledges may share one large record. */
  readonly #verdicts: WeakMap<Witness, { commit: number; confirms: boolean }> = new WeakMap();
  /** One for each pledge that the last sweep left, so that a sweep's cost is spread over as many new ones. */
  #makesBeforeSweep: number = 0;

  constructor(deps: TuplePledgesDeps) {
    this.#deps = deps;
  }

  /** It does not look at the index. Once it has resolved, a look there finds any other holder. */
  async make(pledge: Pledge): Promise<void> {
    await this.renew(pledge);
    const { index, tuple } = pledge;
    if (!this.#deps.states.isReserved(reservationOf(index, tuple))) return;
    this.withdraw(pledge);
    throw new TemporaryFailureError(`a write of the same value to "${index.name}" is under way`);
  }

  /** For a pledge that is too late to refuse. A write of its tuple that is under way may still get it. */
  async renew(pledge: Pledge): Promise<void> {
    const { calls, pacer } = this.#deps;
    const { index, tuple, key } = pledge;
    if (--this.#makesBeforeSweep < 0) await pacer.finish(this.#sweep());
    for (;;) {
      calls.checkOpen();
      const loading = this.checkFreeFor(key, index, tuple);
      if (loading === undefined) break;
      await calls.finishBeforeClose(loading);
    }
    const reservation = reservationOf(index, tuple);
    const ofTuple = this.#byReservation.get(reservation) ?? new Set();
    this.#byReservation.set(reservation, ofTuple.add(pledge));
  }

  withdraw(pledge: Pledge): void {
    const reservation = reservationOf(pledge.index, pledge.tuple);
    const ofTuple = this.#byReservation.get(reservation);
    ofTuple?.delete(pledge);
    if (ofTuple?.size === 0) this.#byReservation.delete(reservation);
  }

  /** Throws if the tuple is kept for another document. After a promise, it must be asked again. */
  checkFreeFor(key: string, index: LiveIndex, tuple: string): Promise<void> | undefined {
    if (this.#byReservation.size === 0) return undefined;
    for (const pledge of this.#byReservation.get(reservationOf(index, tuple)) ?? []) {
      if (pledge.key === key) continue;
      const stands = this.#stands(pledge);
      if (stands === true) throw new UniqueIndexError(index.name, key, pledge.key);
      if (stands !== false) return stands;
      this.withdraw(pledge);
    }
    return undefined;
  }

  /** Frees the memory of those that no longer stand. */
  *#sweep(): Generator<void, void> {
    const { calls } = this.#deps;
    const all = [...this.#byReservation.values()].flatMap((ofTuple) => [...ofTuple]);
    this.#makesBeforeSweep = all.length;
    for (const pledge of all) {
      yield;
      calls.checkOpen();
      try {
        const stands = this.#stands(pledge);
        if (stands instanceof Promise) calls.finishBeforeClose(stands).catch(() => undefined);
        if (stands !== false) continue;
        this.withdraw(pledge);
        this.#makesBeforeSweep--;
      } catch {
        // A record that cannot be read keeps its pledge, and fails only the writes of its tuple.
      }
    }
  }

  #stands({ index, witnesses }: Pledge): boolean | Promise<void> {
    if (index.isDropped) return false;
    for (const witness of witnesses) {
      const confirms = this.#ask(witness);
      if (confirms !== true) return confirms;
    }
    return true;
  }

  #ask(witness: Witness): boolean | Promise<void> {
    const { catalog, view } = this.#deps;
    if (catalog.byId(witness.collectionId) === undefined) return false;
    const found = view.currentNow(witness.collectionId, witness.key);
    if (found instanceof Promise) return found;
    if (found === undefined || (found.kind === RecordKind.Mutation && !view.shows(found)))
      return false;
    const { commit } = found;
    const last = this.#verdicts.get(witness);
    if (last?.commit === commit) return last.confirms;
    const confirms = witness.confirms(view.xattrsOf(found));
    this.#verdicts.set(witness, { commit, confirms });
    return confirms;
  }
}
