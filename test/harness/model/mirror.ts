/** The copy that a consumer of the change feed keeps outside the store. */
import { Violation } from '../violation.js';
import type { FeedEntry, JournalEntry } from '../workload/journal.js';
import { ABSENT, type Contents, isSameRevision } from './contents.js';
import { collectionOf, describeRevision, type Key, type Revision } from './documents.js';

export class Mirror {
  cursor: string | undefined;
  #revisions: Map<Key, Revision> = new Map();
  #casMax: bigint = 0n;
  /** A transaction draws its CAS values before it commits, so only seqnos are in order once there has been one. */
  #hasMetTransaction: boolean = false;
  /** By vBucket, since the consumer last started again. */
  #lastSeqnos: Map<number, number> = new Map();
  /** By vBucket. Starting again does not undo having seen them. */
  #seqnos: Map<number, number> = new Map();

  /** A new mirror, which has also taken in these entries. */
  after(journal: readonly JournalEntry[]): Mirror {
    const next = new Mirror();
    next.cursor = this.cursor;
    next.#revisions = new Map(this.#revisions);
    next.#casMax = this.#casMax;
    next.#seqnos = new Map(this.#seqnos);
    next.#lastSeqnos = new Map(this.#lastSeqnos);
    next.#hasMetTransaction =
      this.#hasMetTransaction ||
      journal.some((entry) => entry.type === 'call' && entry.name === 'transaction');
    for (const entry of journal) if (entry.type === 'feed') next.#apply(entry);
    return next;
  }

  checkNothingTakenBack({ vbuckets }: Contents): void {
    for (const [id, seqno] of this.#seqnos) {
      if (seqno <= vbuckets[id]!.highSeqno) continue;
      throw new Violation('feed', `the feed gave seqno ${seqno} of vBucket ${id}, which is lost`);
    }
  }

  checkEquals({ revisions }: Contents, nowMs: number): void {
    for (const key of new Set([...this.#revisions.keys(), ...revisions.keys()])) {
      if (key === collectionOf(key)) continue;
      const copied = this.#revisions.get(key) ?? ABSENT;
      const { document, stamp } = revisions.get(key) ?? ABSENT;
      // The feed carries no xattrs.
      const held = { document: document && { ...document, xattrs: {} }, stamp };
      if (isSameRevision(copied, held, nowMs)) continue;
      const message = `${key} holds ${describeRevision(held)}, and the consumer has ${describeRevision(copied)}`;
      throw new Violation('feed', message);
    }
  }

  #apply({ cursor, change, dropped }: FeedEntry): void {
    this.cursor = cursor;
    if (cursor === undefined) {
      this.#casMax = 0n;
      this.#lastSeqnos.clear();
    }
    if (cursor === undefined || dropped !== undefined) {
      for (const key of this.#revisions.keys()) {
        if (dropped?.includes(collectionOf(key)) ?? true) this.#revisions.delete(key);
      }
    }
    if (change === undefined) return;
    const { key, document, stamp } = change;
    const isInOrder =
      stamp.seqno > (this.#lastSeqnos.get(stamp.vbucket) ?? 0) &&
      (this.#hasMetTransaction || BigInt(stamp.cas) > this.#casMax);
    if (!isInOrder) {
      throw new Violation('feed', `the feed gave ${key} at CAS ${stamp.cas} twice or out of order`);
    }
    this.#casMax = BigInt(stamp.cas);
    this.#lastSeqnos.set(stamp.vbucket, stamp.seqno);
    this.#seqnos.set(stamp.vbucket, Math.max(stamp.seqno, this.#seqnos.get(stamp.vbucket) ?? 0));
    this.#revisions.set(key, { document, stamp });
  }
}
