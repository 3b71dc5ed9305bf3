/**
 * What records add up to. The checkpoint, recovery and the write path all count with these
 * functions, so the manifest's figures and the live ones agree. Bytes are counted by weight.
 */
import { isPrepare, isProvisional, Mark, type RecordHeader, RecordKind } from './record.js';
import type { IndexEntry } from './seqno-index.js';

export interface Summary {
  highSeqno: number;
  maxDeletedRev: number;
  /** Of all the records held, needed or not. */
  totalBytes: number;
  liveBytes: number;
  /** Tombstone records held, including those whose key has since been written again. */
  tombstones: number;
  /** Those of aborts too, which are kept as long. */
  tombstoneBytes: number;
  /** Of the prepares that are neither committed nor aborted. */
  preparedBytes: number;
  earliestExpiry: number;
  oldestTombstone: number;
}

export interface CollectionTally {
  collectionId: number;
  documents: number;
  liveBytes: number;
}

export function emptySummary(): Summary {
  return {
    highSeqno: 0,
    maxDeletedRev: 0,
    totalBytes: 0,
    liveBytes: 0,
    tombstones: 0,
    tombstoneBytes: 0,
    preparedBytes: 0,
    earliestExpiry: 0,
    oldestTombstone: 0,
  };
}

/** What the accounts need of a record. */
type Counted = Pick<
  RecordHeader,
  'kind' | 'marks' | 'collectionId' | 'seqno' | 'rev' | 'expiry' | 'weight' | 'replacedWeight'
>;

export function addToSummary(summary: Summary, record: Counted): void {
  const { weight } = record;
  if (record.seqno > summary.highSeqno) summary.highSeqno = record.seqno;
  summary.totalBytes += weight;
  if (isProvisional(record.kind)) return addProvisional(summary, record);
  if ((record.marks & Mark.Commits) !== 0) summary.preparedBytes -= weight;
  summary.liveBytes -= record.replacedWeight;
  if (record.kind === RecordKind.Mutation) {
    summary.liveBytes += weight;
    summary.earliestExpiry = earlier(summary.earliestExpiry, record.expiry);
  } else {
    summary.tombstones++;
    summary.tombstoneBytes += weight;
    summary.oldestTombstone = earlier(summary.oldestTombstone, record.expiry);
    if (record.rev > summary.maxDeletedRev) summary.maxDeletedRev = record.rev;
  }
}

function addProvisional(summary: Summary, record: Counted): void {
  if (isPrepare(record.kind)) return void (summary.preparedBytes += record.weight);
  summary.preparedBytes -= record.replacedWeight;
  summary.tombstoneBytes += record.weight;
  summary.oldestTombstone = earlier(summary.oldestTombstone, record.expiry);
}

/** A key's last record, for accounts that have none of the key's others. It adds nothing to `maxDeletedRev`. */
export function alone({ kind, collectionId, seqno, expiry, weight }: IndexEntry): Counted {
  return { kind, marks: 0, collectionId, seqno, rev: 0, expiry, weight, replacedWeight: 0 };
}

/** Documents and live bytes, by collection. */
export class Tallies {
  readonly #byId: Map<number, CollectionTally>;

  constructor(stored: readonly CollectionTally[]) {
    this.#byId = new Map(stored.map((tally) => [tally.collectionId, { ...tally }]));
  }

  of(collectionId: number): CollectionTally {
    let tally = this.#byId.get(collectionId);
    if (tally === undefined) {
      tally = { collectionId, documents: 0, liveBytes: 0 };
      this.#byId.set(collectionId, tally);
    }
    return tally;
  }

  add(record: Counted): void {
    if (isProvisional(record.kind)) return;
    const tally = this.of(record.collectionId);
    if (record.replacedWeight > 0) {
      tally.documents--;
      tally.liveBytes -= record.replacedWeight;
    }
    if (record.kind === RecordKind.Mutation) {
      tally.documents++;
      tally.liveBytes += record.weight;
    }
  }

  /** Adds other tallies to these, or takes them away with a `sign` of -1. */
  merge(others: readonly CollectionTally[], sign: number): void {
    for (const { collectionId, documents, liveBytes } of others) {
      const tally = this.of(collectionId);
      tally.documents += sign * documents;
      tally.liveBytes += sign * liveBytes;
    }
  }

  forget(collectionId: number): void {
    this.#byId.delete(collectionId);
  }

  list(): CollectionTally[] {
    return [...this.#byId.values()];
  }
}

/** The earlier of two Unix times, where 0 stands for none. */
export function earlier(a: number, b: number): number {
  return a === 0 || (b !== 0 && b < a) ? b : a;
}
