/**
 * A place in a store's history, as text: a version, then in base 36 the fields below, then the
 * store's id, joined by dots. The id comes last and has a fixed length, so a cut cursor is no cursor.
 */
import type { Drop } from '../../format/manifest.js';
import { StaleCursorError } from '../../format/storage-errors.js';
import { branchOf, type KnownCollection, type LogFollower, type Store } from '../store/index.js';

export interface Place {
  /** Everything up to this commit number has been passed. */
  commit: number;
  /**
   * The last commit number when the feed started from the beginning. Up to there it leaves out
   * what had been superseded, so it has no need of the tombstones up to there either.
   */
  backfillCommit: number;
  /** It comes from `since: 'now'`, so even at commit 0 its consumer may have read documents. */
  isFromNow?: boolean;
}

export interface Cursor extends Place {
  /** The branch of the later of the two commit numbers. */
  branch: number;
  /** One more than the id of the collection that the feed was for, or 0. */
  filter: number;
  storeId: string;
}

const RADIX: number = 36;
/** Commit 0 is on no branch. There this stands in the branch's field for `isFromNow`. */
const FROM_NOW: number = 1;
const CURSOR: RegExp = /^1((?:\.[0-9a-z]{1,10}){4})\.([0-9a-f]{16})$/;

export function parseCursor(text: string): Cursor | undefined {
  const [, fields, storeId] = CURSOR.exec(text) ?? [];
  if (fields === undefined) return undefined;
  const [, commit, backfillCommit, branch, filter] = fields
    .split('.')
    .map((field) => Number.parseInt(field, RADIX)) as [number, number, number, number, number];
  const isFromNow = commit === 0 && branch === FROM_NOW;
  return { commit, backfillCommit, isFromNow, branch, filter, storeId: storeId! };
}

/** Throws unless the store's history passes through the cursor. */
export function checkHistory({ version, lastCommit }: LogFollower, cursor: Cursor): void {
  if (cursor.storeId !== version.storeId) {
    throw new StaleCursorError('other-history', 'the cursor is from another store');
  }
  const commit = Math.max(cursor.commit, cursor.backfillCommit);
  const branch = branchOf(version.branches, commit);
  if (commit === 0) return;
  if (branch === undefined) {
    throw new StaleCursorError(
      'other-history',
      'the store has been reopened too often since the cursor to tell whether it was restored from a backup meanwhile',
    );
  }
  if (commit > lastCommit || branch.id !== cursor.branch) {
    throw new StaleCursorError(
      'other-history',
      'the cursor is past writes that this store does not have, as after a restore from a backup',
    );
  }
}

/**
 * Throws unless a feed of `collection`, or of all if that is undefined, can go on from the cursor.
 * A cursor of all collections suits any feed. One of a single collection has passed over the rest.
 */
export function checkCollection(
  catalog: Store['catalog'],
  cursor: Cursor,
  collection: KnownCollection | undefined,
): void {
  if (cursor.commit === 0 && !cursor.isFromNow) return;
  const dropped = (): StaleCursorError =>
    new StaleCursorError('collection-dropped', "the cursor's collection has been dropped");
  if (cursor.filter > 0) {
    const own = catalog.byId(cursor.filter - 1);
    if (own === undefined) throw dropped();
    if (own.id === collection?.id) return;
    throw new StaleCursorError(
      'other-collection',
      `the cursor is from a feed of "${own.scope}.${own.name}" alone, which has passed over the changes of other collections`,
    );
  }
  if (collection === undefined) return;
  const after = Math.max(cursor.commit, cursor.backfillCommit);
  const { drops, forgottenDropCommit } = catalog.current;
  const isNamesakeDrop = ({ commit, collections }: Drop): boolean =>
    commit > after && collections.includes(`${collection.scope}.${collection.name}`);
  if (drops.some(isNamesakeDrop)) throw dropped();
  if (forgottenDropCommit > after) {
    throw new StaleCursorError(
      'purged',
      'drops of collections after the cursor have been forgotten',
    );
  }
}

/** Writes one feed's cursors, of which only the first field changes often. */
export class CursorWriter {
  readonly #follower: LogFollower;
  readonly #filter: number;
  readonly #noBranch: number;
  #rest: string = '';
  /** `#rest` holds for the commit numbers from the first of these to the second. */
  #restFrom: number = 0;
  #restThrough: number = -1;

  constructor(follower: LogFollower, collectionId: number | undefined, from: Place) {
    this.#follower = follower;
    this.#filter = collectionId === undefined ? 0 : collectionId + 1;
    this.#noBranch = from.isFromNow ? FROM_NOW : 0;
  }

  /** `backfillCommit` may change only while `commit` is 0. */
  write(commit: number, backfillCommit: number): string {
    if (commit > this.#restThrough || commit < this.#restFrom) {
      const {
        version: { branches, storeId },
        lastCommit,
      } = this.#follower;
      const isBackfill = commit > 0 && commit < backfillCommit;
      const branch = branchOf(branches, isBackfill ? backfillCommit : commit);
      const branchEnd = branches.find(({ afterCommit }) => afterCommit >= commit)?.afterCommit;
      const fields = [isBackfill ? backfillCommit : 0, branch?.id ?? this.#noBranch, this.#filter];
      this.#rest = `.${fields.map((field) => field.toString(RADIX)).join('.')}.${storeId}`;
      this.#restFrom = commit;
      if (isBackfill) this.#restThrough = backfillCommit - 1;
      else this.#restThrough = commit === 0 ? 0 : (branchEnd ?? lastCommit);
    }
    return `1.${commit.toString(RADIX)}${this.#rest}`;
  }
}
