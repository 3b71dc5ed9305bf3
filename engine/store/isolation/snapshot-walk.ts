/**
 * Walks over a snapshot's documents with no use of the order of keys, which a store that cannot write
 * may have lost. It goes through the key lookups, and leaves out the keys that have been written since.
 *
 * Invariant: a key's past revision is given only if it was kept while the walk had yet to reach that key.
 */
import { FoundRecord } from '../read/found-record.js';
import type { KeyWalk } from '../read/key-walk.js';
import type { PastRevision } from './past-revisions.js';

export interface WalkedSnapshot {
  checkOpen(): void;
  /** Over the documents that are as they were. */
  unchanged: KeyWalk;
  /** The next of the snapshot's past revisions that has not been asked for, if there is one yet. */
  nextPast(): PastRevision | undefined;
  /** Undefined if the snapshot has no wanted document in it. */
  documentIn(revision: PastRevision): FoundRecord | undefined;
}

export class SnapshotWalk {
  readonly #snapshot: WalkedSnapshot;
  /** Where the walk over the lookups is, and the keys with that hash that it has given. */
  #vbucket: number = -1;
  #hash: number = 0;
  #given: FoundRecord[] = [];

  constructor(snapshot: WalkedSnapshot) {
    this.#snapshot = snapshot;
  }

  /** The next document, or undefined at the end. After a promise, it must be asked again. */
  next(): FoundRecord | undefined | Promise<void> {
    const { checkOpen, unchanged, nextPast, documentIn } = this.#snapshot;
    checkOpen();
    for (let past; (past = nextPast()) !== undefined;) {
      const document = this.#isAhead(past) ? documentIn(past) : undefined;
      if (document !== undefined) return document;
    }
    const found = unchanged.next();
    if (!(found instanceof FoundRecord)) return found;
    if (found.vbucket !== this.#vbucket || found.hash !== this.#hash) this.#given = [];
    this.#vbucket = found.vbucket;
    this.#hash = found.hash;
    this.#given.push(found);
    return found;
  }

  #isAhead({ vbucket, hash, collectionId, key }: PastRevision): boolean {
    const order = vbucket - this.#vbucket || hash - this.#hash;
    return order === 0
      ? !this.#given.some((each) => each.collectionId === collectionId && each.key === key)
      : order > 0;
  }
}
