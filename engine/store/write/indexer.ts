/**
 * Works out the index entries that writes add and remove, and refuses a write that would give a unique
 * index a duplicate.
 *
 * Invariant: a unique tuple is reserved from when a write that takes it or gives it up is staged until that is published or fails.
 * So the reservations and the index together name every document that has the tuple or soon may.
 */
import { ValueTooLargeError } from '../../../format/errors.js';
import { CALL_ENTRIES_BYTES_MAX, TUPLE_BYTES_MAX } from '../../../format/limits.js';
import { hasNull } from '../../../format/order/index-entry.js';
import { RecordKind } from '../../../format/record.js';
import { CorruptionError, UniqueIndexError } from '../../../format/storage-errors.js';
import type { Pacer } from '../../../wal/tasks/pacer.js';
import type { Indexing, KeyStates } from '../keys/key-states.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import { rangeOfPrefix } from '../order/key-cursor.js';
import {
  type LiveIndex,
  type LiveIndexes,
  NO_SPACE,
  reservationOf,
} from '../order/live-indexes.js';
import type { ReadView } from '../read/read-view.js';
import type { TupleHolders } from '../read/tuple-holders.js';
import { checkedTuples, EntryList } from './entry-list.js';
import type { Claim, KeyClaims } from './key-claims.js';
import type { TuplePledges } from './tuple-pledges.js';
import type { WriteOp } from './write-op.js';

/** One of a call's writes to a collection that has indexes. */
export interface IndexedWrite {
  claim: Claim;
  /** The new content. Undefined for a removal, and for a document that is not JSON. */
  json: unknown;
}

interface IndexerDeps {
  pacer: Pacer;
  indexes: LiveIndexes;
  states: KeyStates;
  loader: LookupLoader;
  view: ReadView;
  holders: TupleHolders;
  pledges: TuplePledges;
  claims: KeyClaims;
  /** Resolves once the index is filled, or has been dropped. */
  fill(index: LiveIndex): Promise<void>;
}

/** What a call has to wait for before it is tried again: work, or a write of another caller's. */
export type Obstacle = Promise<unknown> | 'other-write';

/** A tuple of a unique index that a write's document will have. */
interface UniqueTuple {
  index: LiveIndex;
  tuple: string;
  claim: Claim;
  /** Its document has it already. */
  isKept: boolean;
}

type Tuples = (index: LiveIndex) => readonly string[];

const NO_TUPLES: Tuples = () => [];

export class Indexer {
  readonly #deps: IndexerDeps;
  readonly #list: EntryList = new EntryList();
  /** What the indexes have for damaged revisions, by the op that has looked and their commit numbers. */
  readonly #searched: WeakMap<WriteOp, Map<number, Map<number, string[]>>> = new WeakMap();

  constructor(deps: IndexerDeps) {
    this.#deps = deps;
  }

  covers(collectionId: number): boolean {
    return this.#deps.indexes.of(collectionId).length > 0;
  }

  /** Gives one plan for each write. They are good only if the writes are staged in this tick. */
  plan(op: WriteOp, writes: readonly IndexedWrite[]): Indexing[] | Obstacle {
    const unique: UniqueTuple[] = [];
    const plans: Indexing[] = [];
    let bytes = 0;
    for (const { claim, json } of writes) {
      const before = this.#tuplesBefore(op, claim);
      if (before instanceof Promise) return before;
      const plan = this.#planOne(claim, before, json, unique);
      // A removal by itself is never refused, however many entries its document has.
      const isLimited = json !== undefined || writes.length > 1;
      if (isLimited && (bytes += plan.entries.length) > CALL_ENTRIES_BYTES_MAX)
        throw new ValueTooLargeError(
          `one call may change at most ${CALL_ENTRIES_BYTES_MAX / 2 ** 20} MiB of index entries`,
        );
      plans.push(plan);
    }
    return (unique.length > 0 && this.#checkUnique(unique, writes)) || plans;
  }

  /** For a write that passed its checks before a crash. `replaced` is the content that it supersedes. */
  planAgain(collectionId: number, key: string, replaced: unknown, json: unknown): Indexing {
    const before: Tuples = ({ coder }) => coder.tuplesOf(replaced);
    return this.#changes(collectionId, key, before, json, false, () => undefined);
  }

  #planOne(claim: Claim, before: Tuples, json: unknown, unique: UniqueTuple[]): Indexing {
    // An expired document keeps its entries until its tombstone, but others may take its values.
    const isShown = this.#deps.view.shows(claim);
    return this.#changes(
      claim.collectionId,
      claim.key,
      before,
      json,
      isShown,
      (index, tuple, isKept) => unique.push({ index, tuple, claim, isKept }),
    );
  }

  #changes(
    collectionId: number,
    key: string,
    before: Tuples,
    json: unknown,
    isShown: boolean,
    onUnique: (index: LiveIndex, tuple: string, isKept: boolean) => void,
  ): Indexing {
    const list = this.#list;
    const reservations: string[] = [];
    list.length = 0;
    for (const index of this.#deps.indexes.of(collectionId)) {
      const tuples = checkedTuples(index, json, key);
      const old = index.space === NO_SPACE ? [] : before(index);
      const isNew = absentFrom(isShown && index.isFilled ? old : []);
      for (const tuple of old.filter(absentFrom(tuples))) {
        if (tuple.length <= TUPLE_BYTES_MAX) list.add(index, tuple, key, true);
        if (index.isUnique) reservations.push(reservationOf(index, tuple));
      }
      for (const tuple of tuples) {
        const isAdded = isNew(tuple);
        if (isAdded && index.space !== NO_SPACE) list.add(index, tuple, key, false);
        if (!index.isUnique || hasNull(tuple)) continue;
        if (isAdded) reservations.push(reservationOf(index, tuple));
        if (index.refusesDuplicates) onUnique(index, tuple, !isAdded);
      }
    }
    return { entries: list.take(), reservations };
  }

  #tuplesBefore(op: WriteOp, claim: Claim): Tuples | Promise<unknown> {
    const { loader, claims } = this.#deps;
    if (claim.kind !== RecordKind.Mutation) return NO_TUPLES;
    if (claim.vbucket.lookup === undefined) return loader.load(claim.vbucket);
    try {
      const json = claims.recordOf(claim).json();
      return ({ coder }) => coder.tuplesOf(json);
    } catch (error) {
      if (!(error instanceof CorruptionError)) throw error;
      return this.#tuplesOfDamaged(op, claim);
    }
  }

  /** Overwriting or removing is the only way to be rid of a damaged document, so its entries are searched for. */
  #tuplesOfDamaged(op: WriteOp, claim: Claim): Tuples | Promise<unknown> {
    const byCommit = this.#searched.get(op) ?? new Map<number, Map<number, string[]>>();
    const bySpace = byCommit.get(claim.commit) ?? new Map<number, string[]>();
    this.#searched.set(op, byCommit.set(claim.commit, bySpace));
    const unsearched = this.#deps.indexes
      .of(claim.collectionId)
      .find(({ space }) => space !== NO_SPACE && !bySpace.has(space));
    if (unsearched === undefined) return ({ space }) => bySpace.get(space)!;
    const { space } = unsearched;
    return this.#search(unsearched, claim.key).then((tuples) => bySpace.set(space, tuples));
  }

  async #search({ space, coder }: LiveIndex, key: string): Promise<string[]> {
    const { view, pacer } = this.#deps;
    const wanted = Buffer.from(key);
    const cursor = view.keys({ space, range: rangeOfPrefix(''), reverse: false });
    const tuples: string[] = [];
    for (let step = cursor.advance(); step !== 'end'; step = cursor.advance()) {
      if (step === 'key') {
        const { bytes, keyAt, keyLength } = cursor;
        const end = coder.tupleEnd(bytes, keyAt);
        if (wanted.compare(bytes, end, keyAt + keyLength) === 0)
          tuples.push(bytes.toString('latin1', keyAt, end));
      }
      const wait = step instanceof Promise ? step : pacer.pause();
      if (wait !== undefined) await wait;
    }
    return tuples;
  }

  /** A call's writes are judged by what they leave together, so two documents can swap their values. */
  #checkUnique(
    unique: readonly UniqueTuple[],
    writes: readonly IndexedWrite[],
  ): Obstacle | undefined {
    const { states, pledges, fill } = this.#deps;
    const unfilled = unique.find(({ index }) => !index.isFilled);
    if (unfilled !== undefined) return fill(unfilled.index);
    const written = writes.length === 1 ? undefined : checkAmongThemselves(unique, writes);
    for (const { index, tuple, claim, isKept } of unique) {
      if (isKept) continue;
      if (states.isReserved(reservationOf(index, tuple))) return 'other-write';
      const loading = pledges.checkFreeFor(claim.key, index, tuple);
      if (loading !== undefined) return loading;
      const holders = this.#deps.holders.keysOf(index, tuple);
      if (holders instanceof Promise) return holders;
      for (const holder of holders) {
        if (holder === claim.key || written?.has(`${index.collectionId}/${holder}`)) continue;
        const obstacle = this.#checkHolder(index, claim.key, holder);
        if (obstacle !== undefined) return obstacle;
      }
    }
    return undefined;
  }

  /** Gives undefined only if the holder has expired. */
  #checkHolder(index: LiveIndex, key: string, holder: string): Obstacle | undefined {
    const { view } = this.#deps;
    if (view.mayHoldExpired()) {
      const found = view.currentNow(index.collectionId, holder);
      if (found instanceof Promise) return found;
      // A write that was staged before the holder expired may keep the tuple, with no reservation.
      if (found === undefined || !view.shows(found))
        return view.isBeingWritten(index.collectionId, holder) ? 'other-write' : undefined;
    }
    throw new UniqueIndexError(index.name, key, holder);
  }
}

/** Gives the documents that the call writes, whose present entries do not count. */
function checkAmongThemselves(
  unique: readonly UniqueTuple[],
  writes: readonly IndexedWrite[],
): Set<string> {
  const first = new Map<string, UniqueTuple>();
  for (const each of unique) {
    const id = reservationOf(each.index, each.tuple);
    const other = first.get(id);
    if (other === undefined) first.set(id, each);
    else if (!other.isKept || !each.isKept) {
      const [taker, holder] = each.isKept ? [other, each] : [each, other];
      throw new UniqueIndexError(each.index.name, taker.claim.key, holder.claim.key);
    }
  }
  return new Set(writes.map(({ claim }) => `${claim.collectionId}/${claim.key}`));
}

function absentFrom(tuples: readonly string[]): (tuple: string) => boolean {
  if (tuples.length <= 1) return (tuple) => tuple !== tuples[0];
  const set = new Set(tuples);
  return (tuple) => !set.has(tuple);
}
