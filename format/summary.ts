/**
 * What records add up to. The checkpoint, recovery and the write path all count with these
 * functions, so the manifest's figures and the live ones agree.
 */
import { type RecordHeader, RecordKind } from './record.js';

export interface Summary {
  highSeqno: number;
  maxDeletedRev: number;
  liveBytes: number;
  /** Tombstone records held, including those whose key has since been written again. */
  tombstones: number;
  tombstoneBytes: number;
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
    earliestExpiry: 0,
    oldestTombstone: 0,
  };
}

export function addToSummary(summary: Summary, record: RecordHeader): void {
  if (record.seqno > summary.highSeqno) summary.highSeqno = record.seqno;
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
