/**
 * Works out the rewrite of a segment from its seqno index, and writes the new index. The records
 * themselves are then copied byte for byte, so one with a damaged value stays just as damaged.
 *
 * Invariant: a rewrite takes a whole segment, which holds all of its vBucket's history before the
 * log. So when a tombstone goes, every older revision of its key goes with it.
 */
import { FILE_HEADER_BYTES } from '../format/file-header.js';
import type { Segment } from '../format/manifest.js';
import { isPrepare, RecordKind } from '../format/record.js';
import { type EntryVisitor, IndexEncoder, type IndexEntry, Trait } from '../format/seqno-index.js';
import { CorruptionError } from '../format/storage-errors.js';
import { addToSummary, alone, emptySummary } from '../format/summary.js';
import { indexFile, type KeyedPlace } from '../wal/folder/store-files.js';
import { type Disk, withFile } from '../wal/io/disk.js';
import { type Runs, RunsBuilder } from '../wal/io/runs.js';
import { IndexWriter } from '../wal/segments/index-writer.js';
import { LastRecords } from '../wal/segments/last-records.js';
import { listSegment, type SegmentSource } from '../wal/segments/segment-reader.js';
import { isWorthReclaiming, knownGarbage, type Worth } from './policy.js';

export interface PlanRequest {
  place: KeyedPlace;
  sources: { vbucket: number; segment: Segment }[];
  /** For every new segment. No file has had it before. */
  segmentId: number;
  /** The records of any other collection are garbage. */
  collectionIds: number[];
  purgeHorizon: number;
  worth: Worth;
  /** Shared with the caller, who sets its one element to call the work off. */
  cancelled: Int32Array;
}

export type Plan =
  | { outcome: 'rewrite'; segment: Segment; runs: Runs }
  /** Not worth it. The segment stays, with its live bytes counted anew. */
  | { outcome: 'keep'; segment: Segment }
  | { outcome: 'damaged'; file: string; offset: number; reason: string };

/** Gives a plan for each source, in order. */
export async function planRewrites(disk: Disk, request: PlanRequest): Promise<Plan[]> {
  const planner = new Planner(disk, request);
  const plans: Plan[] = [];
  for (const { vbucket, segment } of request.sources) {
    try {
      plans.push(await planner.plan(vbucket, segment));
    } catch (error) {
      if (!(error instanceof CorruptionError)) throw error;
      const { file, offset, reason } = error;
      plans.push({ outcome: 'damaged', file, offset, reason });
    }
  }
  return plans;
}

class Planner {
  readonly #disk: Disk;
  readonly #request: PlanRequest;
  readonly #collectionIds: ReadonlySet<number>;
  #encoder: IndexEncoder = new IndexEncoder();

  constructor(disk: Disk, request: PlanRequest) {
    this.#disk = disk;
    this.#request = request;
    this.#collectionIds = new Set(request.collectionIds);
  }

  async plan(vbucket: number, before: Segment): Promise<Plan> {
    const disk = this.#disk;
    const { place, segmentId, worth } = this.#request;
    const source = { disk, place, vbucket, segment: before };
    const last = await LastRecords.of(source, this.#checkCancelled);
    const total = before.summary.totalBytes;
    if (!isWorthReclaiming(knownGarbage(before), total, worth)) {
      const { segment } = await this.#sift(source, last, () => undefined);
      if (!isWorthReclaiming(total - segment.summary.totalBytes, total, worth)) {
        const summary = { ...before.summary, liveBytes: segment.summary.liveBytes };
        return { outcome: 'keep', segment: { ...before, summary, needsRecount: false } };
      }
    }

    const index = indexFile(place, vbucket, segmentId);
    return withFile(disk, index.path, 'replace', async (fd) => {
      // A plan that met damage half way has left entries in it.
      if (!this.#encoder.isEmpty) this.#encoder = new IndexEncoder();
      const writer = new IndexWriter(disk, fd, index, 0, this.#encoder);
      const { segment, runs } = await this.#sift(source, last, writer.add.bind(writer));
      writer.endBlock();
      return { outcome: 'rewrite', segment: { ...segment, indexLength: writer.length }, runs };
    });
  }

  /** Visits the records that stay, each with its new offset. */
  async #sift(
    source: SegmentSource,
    last: LastRecords,
    visit: EntryVisitor,
  ): Promise<{ segment: Segment; runs: Runs }> {
    const before = source.segment;
    const { highSeqno, maxDeletedRev } = before.summary;
    const segment: Segment = {
      ...before,
      id: this.#request.segmentId,
      summary: { ...emptySummary(), highSeqno, maxDeletedRev },
      compactedSeqno: highSeqno,
      needsRecount: false,
      apartBytes: 0,
    };
    const runs = new RunsBuilder(FILE_HEADER_BYTES);
    await listSegment(source, (entry) => {
      this.#checkCancelled();
      if (!last.has(entry)) return;
      // A prepare stays until it is ended, since what ends it counts against it.
      if (!isPrepare(entry.kind)) {
        if (!this.#collectionIds.has(entry.collectionId)) return noteLossToReplicas(segment, entry);
        if (this.#isPurgeable(entry, highSeqno)) return notePurge(segment, entry);
      }
      addToSummary(segment.summary, alone(entry));
      if ((entry.traits & Trait.Apart) !== 0) segment.apartBytes += entry.weight;
      const { offset, length } = entry;
      entry.offset = runs.targetEnd;
      // What it replaced or ended is not in the new segment.
      entry.traits &= ~(Trait.Replaces | Trait.EndsPrepare);
      visit(entry);
      runs.add(offset, length);
    });
    segment.length = runs.targetEnd;
    return { segment, runs: runs.finish() };
  }

  readonly #checkCancelled = (): void => {
    if (Atomics.load(this.#request.cancelled, 0) !== 0)
      throw new Error('the compaction was called off');
  };

  /** As in Couchbase, the record with the highest seqno stays, so that a segment shows its own. */
  #isPurgeable({ kind, expiry, seqno }: IndexEntry, highSeqno: number): boolean {
    return kind !== RecordKind.Mutation && expiry < this.#request.purgeHorizon && seqno < highSeqno;
  }
}

/** A replica from before this record may have a document or a prepare that nothing else would end. */
function noteLossToReplicas(segment: Segment, { seqno }: IndexEntry): void {
  segment.purgeSeqno = Math.max(segment.purgeSeqno, seqno);
}

/** A change feed need not hear of an abort. */
function notePurge(segment: Segment, record: IndexEntry): void {
  noteLossToReplicas(segment, record);
  if (record.kind !== RecordKind.Abort)
    segment.purgeCommit = Math.max(segment.purgeCommit, record.commit);
}
