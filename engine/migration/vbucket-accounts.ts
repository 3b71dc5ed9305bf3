/**
 * Counts one vBucket's records anew, by weight. What a record says that it replaced is of no use for
 * that, since compaction may have removed the revision, so this holds the vBucket's keys in memory.
 */
import { isPrepare, isProvisional, type RecordHeader, RecordKind } from '../../format/record.js';
import { type IndexEntry, Trait } from '../../format/seqno-index.js';
import {
  addToSummary,
  alone,
  emptySummary,
  type Summary,
  type Tallies,
} from '../../format/summary.js';

/** One Map holds no more than 2^24 keys. */
const MAPS: number = 16;

export class VBucketAccounts {
  readonly #summary: Summary = emptySummary();
  readonly #tallies: Tallies;
  readonly #isGarbage: (collectionId: number) => boolean;
  /** The weight of each document, and of each prepare that nothing has ended. */
  readonly #documents: Map<string, number>[] = Array.from({ length: MAPS }, () => new Map());
  readonly #prepares: Map<string, number> = new Map();

  constructor(tallies: Tallies, isGarbage: (collectionId: number) => boolean) {
    this.#tallies = tallies;
    this.#isGarbage = isGarbage;
  }

  /** Counts the next record, and gives its entry the traits that depend on the earlier ones. */
  add(header: RecordHeader, keyBytes: Buffer, keyAt: number, entry: IndexEntry): void {
    const { kind, collectionId, weight } = header;
    const key = `${collectionId}/${keyBytes.toString('latin1', keyAt, keyAt + header.keyLength)}`;
    const counted = alone(entry);
    counted.rev = header.rev;
    if (this.#prepares.size > 0 && this.#prepares.delete(key)) entry.traits |= Trait.EndsPrepare;
    if (isPrepare(kind)) this.#prepares.set(key, weight);
    if (isProvisional(kind)) return addToSummary(this.#summary, counted);
    if (kind === RecordKind.Mutation && this.#isGarbage(collectionId)) {
      return this.addGarbage(weight, header.seqno);
    }

    const documents = this.#documents[entry.hash & (MAPS - 1)]!;
    counted.replacedWeight = documents.get(key) ?? 0;
    if (counted.replacedWeight > 0) entry.traits |= Trait.Replaces;
    if (kind === RecordKind.Mutation) documents.set(key, weight);
    else documents.delete(key);
    addToSummary(this.#summary, counted);
    if (!this.#isGarbage(collectionId)) this.#tallies.add(counted);
  }

  addGarbage(weight: number, seqno: number): void {
    this.#summary.totalBytes += weight;
    this.#summary.highSeqno = Math.max(this.#summary.highSeqno, seqno);
  }

  get highSeqno(): number {
    return this.#summary.highSeqno;
  }

  /** `before` is the old summary, which remembers records that have been purged. */
  summary(before: Summary): Summary {
    const counted = this.#summary;
    return {
      ...counted,
      highSeqno: Math.max(counted.highSeqno, before.highSeqno),
      maxDeletedRev: Math.max(counted.maxDeletedRev, before.maxDeletedRev),
      preparedBytes: [...this.#prepares.values()].reduce((sum, weight) => sum + weight, 0),
    };
  }
}
