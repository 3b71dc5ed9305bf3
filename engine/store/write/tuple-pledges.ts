/**
 * Keeps unique tuples for documents that are bound to take them in a later write, which must not be
 * refused. No pledge is stored, so whoever made one makes it again after an open.
 *
 * Invariant: a tuple has at most one pledge. While that stands, no other document's write of the tuple is staged.
 */
import { TemporaryFailureError } from '../../../format/errors.js';
import { RecordKind } from '../../../format/record.js';
import { UniqueIndexError } from '../../../format/storage-errors.js';
import type { Xattrs } from '../../../format/value.js';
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
  catalog: LiveCatalog;
  states: KeyStates;
  view: ReadView;
}

export class TuplePledges {
  readonly #deps: TuplePledgesDeps;
  readonly #byReservation: Map<string, Pledge> = new Map();

  constructor(deps: TuplePledgesDeps) {
    this.#deps = deps;
  }

  /** It does not look at the index. Once it has resolved, a look there finds any other holder. */
  async make(pledge: Pledge): Promise<void> {
    const { index, tuple, key } = pledge;
    for (let wait; (wait = this.checkFreeFor(key, index, tuple)) !== undefined;) await wait;
    const reservation = reservationOf(index, tuple);
    if (this.#deps.states.isReserved(reservation))
      throw new TemporaryFailureError(`a write of the same value to "${index.name}" is under way`);
    this.#byReservation.set(reservation, pledge);
  }

  withdraw(pledge: Pledge): void {
    const reservation = reservationOf(pledge.index, pledge.tuple);
    if (this.#byReservation.get(reservation) === pledge) this.#byReservation.delete(reservation);
  }

  /** Throws if the tuple is kept for another document. After a promise, it must be asked again. */
  checkFreeFor(key: string, index: LiveIndex, tuple: string): Promise<void> | undefined {
    if (this.#byReservation.size === 0) return undefined;
    const pledge = this.#byReservation.get(reservationOf(index, tuple));
    if (pledge === undefined || pledge.key === key) return undefined;
    const stands = this.#stands(pledge);
    if (stands === true) throw new UniqueIndexError(index.name, key, pledge.key);
    return stands === false ? undefined : stands;
  }

  /** Frees the memory of those that no longer stand. */
  async sweep(): Promise<void> {
    for (const pledge of this.#byReservation.values()) {
      try {
        const stands = this.#stands(pledge);
        if (stands instanceof Promise) await stands;
        else if (!stands) this.withdraw(pledge);
      } catch {
        // A record that cannot be read keeps its pledge, and fails only the writes of its tuple.
      }
    }
  }

  #stands({ index, witnesses }: Pledge): boolean | Promise<void> {
    const { catalog, view } = this.#deps;
    if (index.isDropped) return false;
    for (const { collectionId, key, confirms } of witnesses) {
      if (catalog.byId(collectionId) === undefined) return false;
      const found = view.currentNow(collectionId, key);
      if (found instanceof Promise) return found;
      const isGone =
        found === undefined || (found.kind === RecordKind.Mutation && !view.shows(found));
      if (isGone || !confirms(view.xattrsOf(found))) return false;
    }
    return true;
  }
}
