/**
 * What records add up to. The checkpoint, recovery and the write path all count with these
 * functions, so the manifest's figures and the live ones agree.
 */
import { isPrepare, isProvisional, Mark, type RecordHeader, RecordKind } from './record.js';

export interface Summary {
  highSeqno: number;
  maxDeletedRev: number;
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
    liveBytes: 0,
    tombstones: 0,
    tombstoneBytes: 0,
    preparedBytes: 0,
    earliestExpiry: 0,
    oldestTombstone: 0,
  };
}

export function addToSummary(summary: Summary, record: RecordHeader): void {
  if (record.seqno > summary.highSeqno) summary.highSeqno = record.seqno;
  if (isProvisional(record.kind)) return addProvisional(summary, record);
  if ((record.marks & Mark.Commits) !== 0) summary.preparedBytes -= record.length;
  summary.liveBytes -= record.replacedLength;
  if (record.kind === RecordKind.Mutation) {
    summary.liveBytes += record.length;
    summary.earliestExpiry = earlier(summary.earliestExpiry, record.expiry);
  } else {
    summary.tombstones++;
    summary.tombstoneBytes += record.length;
    summary.oldestTombstone = earlier(summary.oldestTombstone, record.expiry);
    if (record.rev > summary.maxDeletedRev) summary.maxDeletedRev = record.rev;
  }
}

function addProvisional(summary: Summary, record: RecordHeader): void {
  if (isPrepare(record.kind)) return void (summary.preparedBytes += record.length);
  summary.preparedBytes -= record.replacedLength;
  summary.tombstoneBytes += record.length;
  summary.oldestTombstone = earlier(summary.oldestTombstone, record.expiry);
}

/** Counts a record that is its key's last, into a summary that has none of the key's others. */
export function addAlone(summary: Summary, record: RecordHeader): void {
  record.replacedLength = record.marks = 0;
  addToSummary(summary, record);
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

  add(record: RecordHeader): void {
    if (isProvisional(record.kind)) return;
    const tally = this.of(record.collectionId);
    if (record.replacedLength > 0) {
      tally.documents--;
      tally.liveBytes -= record.replacedLength;
    }
    if (record.kind === RecordKind.Mutation) {
      tally.documents++;
      tally.liveBytes += record.length;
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
