/** Rewrites segments without their garbage, a batch at a time, and puts them in the old ones' place. */
import { join } from 'node:path';
import type { Plan } from '../../compaction/plan.js';
import { neededBytes, purgeHorizon, type Worth } from '../../compaction/policy.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { FIRST_SEGMENT_ID } from '../../wal/checkpoint.js';
import { syncDirectory } from '../../wal/disk.js';
import { type FileCopy, stepsOf } from '../../wal/file-copy.js';
import { indexFile, segmentFile, SEGMENTS_NAME } from '../../wal/store-files.js';
import { compactions, publish } from './diagnostics.js';
import type { Errand } from './errand.js';
import { NO_ENTRY } from './key-table.js';
import { unlockKey } from './locks.js';
import { fileBytes } from './space.js';
import type { StoreParts } from './store-parts.js';
import type { VBucket } from './vbucket.js';

/** The worker is shared, and cannot be interrupted while it copies. */
const STEP_BYTES_MAX: number = 16 * 1024 * 1024;
const STEP_BYTES_MIN: number = 4096;
/** Making and syncing a file takes about as long as copying this much. */
const FILE_COST_BYTES: number = 128 * 1024;
/** A batch shares one commit of the manifest, and needs room on the disk until then. */
const BATCH_BYTES_MAX: number = 32 * 1024 * 1024;
const BATCH_BYTES_OVER_QUOTA: number = 1024 * 1024;
/** Under a rate limit, this many steps make a second. */
const STEPS_PER_SECOND: number = 4;
const IDS_RESERVED_AT_ONCE: number = 64;
const SEGMENT_ID_MAX: number = 0xffff_ffff;
const ENTRIES_PER_SLICE: number = 1024;

export class Rewriter {
  segmentsRewritten: number = 0;
  reclaimedBytes: number = 0;
  /** Their segments cannot be read, so they are left as they are. */
  readonly damaged: Map<VBucket, CorruptionError> = new Map();
  /** The monotonic time from which the rate limit allows more. */
  readyAt: number = 0;
  readonly #parts: StoreParts;
  readonly #bytesPerSecond: number;
  readonly #stepBytes: number;
  #lastSegmentId: number;
  #reservedSegmentIds: number = 0;

  constructor(parts: StoreParts, bytesPerSecond: number) {
    this.#parts = parts;
    this.#bytesPerSecond = bytesPerSecond;
    this.#stepBytes = Math.max(
      STEP_BYTES_MIN,
      Math.min(STEP_BYTES_MAX, Math.floor(bytesPerSecond / STEPS_PER_SECOND)),
    );
    this.#lastSegmentId = parts.state.manifest.state.segmentIdCeiling;
  }

  /** Takes as many vBuckets from the front of `queue` as one batch should have. */
  takeBatch(queue: VBucket[]): VBucket[] {
    const { checkpointer, reserve } = this.#parts.path;
    reserve.measure();
    // A quota does not show in the free space.
    const isOverQuota = !reserve.isShort && this.#parts.state.health.report().state === 'disk-full';
    let room = Math.min(
      BATCH_BYTES_MAX,
      2 * this.#stepBytes,
      checkpointer.generationBytesMax / 2,
      isOverQuota ? BATCH_BYTES_OVER_QUOTA : reserve.batchBytes,
    );
    const fileCost = Math.min(FILE_COST_BYTES, room / 16);
    const count = queue.findIndex(({ segment }) => {
      room -= Math.max(fileCost, neededBytes(segment.summary));
      return room < 0;
    });
    return queue.splice(0, count === -1 ? queue.length : Math.max(1, count));
  }

  /** Returns those of `batch` that were worth it. If it fails, it has left the old files in use. */
  rewrite(batch: readonly VBucket[], worth: Worth, errand: Errand): Promise<VBucket[]> {
    return errand.inTurn(
      (work) => this.#parts.path.maintenance.turn(work),
      () => this.#rewrite(batch, worth, errand),
    );
  }

  async #rewrite(batch: readonly VBucket[], worth: Worth, errand: Errand): Promise<VBucket[]> {
    const { state, path } = this.#parts;
    const startedAt = state.runtime.clock.monotonic();
    for (let left = batch; left.length > 0;) {
      errand.check();
      const segmentId = await this.newSegmentId();
      let plans: Plan[];
      try {
        plans = await this.#writeFiles(left, segmentId, worth, errand);
      } catch (error) {
        state.pins.discard(left.flatMap(({ id }) => this.#pathsOf(id, segmentId)));
        // What cannot be removed now is tried again in the next turn.
        await path.maintenance.removeDiscarded().catch(() => undefined);
        errand.check();
        const victim = left.find((each) => this.#isDamageTo(each, error));
        if (victim === undefined) throw error;
        this.#noteDamage(victim, error as CorruptionError);
        left = left.filter((each) => each !== victim);
        continue;
      }
      return this.#install(left, plans, segmentId, startedAt);
    }
    return [];
  }

  async #writeFiles(
    batch: readonly VBucket[],
    segmentId: number,
    worth: Worth,
    errand: Errand,
  ): Promise<Plan[]> {
    const { state } = this.#parts;
    const { runtime, place } = state;
    const plans = await runtime.runJob('planRewrites', {
      place,
      sources: batch.map(({ id, segment }) => ({ vbucket: id, segment })),
      segmentId,
      collectionIds: [...this.#keptCollectionIds()],
      purgeHorizon: purgeHorizon(state.nowSeconds(), state.settings.purgeInterval),
      worth,
      cancelled: errand.cancelled,
    });

    const copies = plans.flatMap((plan, index): FileCopy[] => {
      if (plan.outcome !== 'rewrite') return [];
      const { id, segment } = batch[index]!;
      const header = segmentFile(place, id, segmentId);
      const source = segmentFile(place, id, segment.id).path;
      return [
        { source, target: header.path, header, runs: plan.runs, length: plan.segment.length },
      ];
    });
    for (const pieces of stepsOf(copies, this.#stepBytes, this.#stepBytes / 128)) {
      await errand.sleepUntil(this.readyAt);
      const bytes = pieces.reduce((sum, { start, end }) => sum + end - start, 0);
      this.readyAt = runtime.clock.monotonic() + (1000 * bytes) / this.#bytesPerSecond;
      await runtime.runJob('copyPieces', pieces);
    }
    if (copies.length > 0) await syncDirectory(runtime.disk, join(place.folder, SEGMENTS_NAME));
    return plans;
  }

  async #install(
    batch: readonly VBucket[],
    plans: readonly Plan[],
    segmentId: number,
    startedAt: number,
  ): Promise<VBucket[]> {
    const { state, loader, path } = this.#parts;
    const { runtime, manifest, place, pins } = state;
    const rewritten: VBucket[] = [];
    let writtenBytes = 0;
    let reclaimedBytes = 0;
    for (const [index, plan] of plans.entries()) {
      const vbucket = batch[index]!;
      const before = vbucket.segment;
      if (plan.outcome === 'damaged') {
        this.#noteDamage(vbucket, new CorruptionError(plan.file, plan.offset, plan.reason));
        pins.discard(this.#pathsOf(vbucket.id, segmentId));
        continue;
      }
      if (plan.outcome === 'keep' && !before.needsRecount) continue;
      const runs = plan.outcome === 'rewrite' ? plan.runs : undefined;
      await loader.turns.run(async () => {
        vbucket.compacted(plan.segment, runs);
        manifest.state.segments[vbucket.id] = plan.segment;
        path.maintenance.changed(runs && this.#pathsOf(vbucket.id, before.id));
        await this.#updateTable(vbucket);
      });
      if (runs === undefined) continue;
      rewritten.push(vbucket);
      writtenBytes += fileBytes([plan.segment]);
      reclaimedBytes += fileBytes([before]) - fileBytes([plan.segment]);
    }
    if (rewritten.length === 0) return rewritten;

    path.maintenance.bytesWritten += writtenBytes;
    this.segmentsRewritten += rewritten.length;
    this.reclaimedBytes += reclaimedBytes;
    publish(compactions, {
      folder: place.folder,
      durationMs: runtime.clock.monotonic() - startedAt,
      vbuckets: rewritten.map(({ id }) => id),
      writtenBytes,
      reclaimedBytes,
    });
    return rewritten;
  }

  /** Points each entry at the new segment, and lets go of those whose records are garbage. */
  async #updateTable(vbucket: VBucket): Promise<void> {
    const parts = this.#parts;
    const { table } = vbucket;
    if (table === undefined) return;
    const { catalog, runtime } = parts.state;
    let count = 0;
    for (let entry = table.next(NO_ENTRY); entry !== NO_ENTRY; entry = table.next(entry)) {
      if (count++ % ENTRIES_PER_SLICE === 0) await runtime.pacer.pause();
      if (!table.hasRevision(entry)) continue;
      if (vbucket.relocate(entry) && catalog.byId(table.collectionId(entry)) !== undefined)
        continue;
      vbucket.forget(table, entry);
      unlockKey(parts, vbucket, entry);
    }
    vbucket.endRelocation();
  }

  /** A dropped collection stays while it has a tally, since the log may yet refer to its records. */
  #keptCollectionIds(): Set<number> {
    const { catalog, manifest } = this.#parts.state;
    return new Set([
      ...catalog.all().map(({ id }) => id),
      ...manifest.state.tallies.map(({ collectionId }) => collectionId),
    ]);
  }

  /**
   * An id salts its index's checksums, and an index is not synced. Were one used twice, what is
   * left of an interrupted rewrite could pass for the index of a later one.
   */
  async newSegmentId(): Promise<number> {
    const { state, path } = this.#parts;
    const manifest = state.manifest.state;
    if (this.#reservedSegmentIds === 0) {
      if (this.#lastSegmentId + IDS_RESERVED_AT_ONCE > SEGMENT_ID_MAX) {
        this.#lastSegmentId = FIRST_SEGMENT_ID;
      }
      manifest.segmentIdCeiling = this.#lastSegmentId + IDS_RESERVED_AT_ONCE;
      await path.maintenance.commit();
      this.#reservedSegmentIds = IDS_RESERVED_AT_ONCE;
    }
    this.#reservedSegmentIds--;
    const id = ++this.#lastSegmentId;
    // Only after the ids have wrapped round.
    return manifest.segments.some((segment) => segment.id === id) ? this.newSegmentId() : id;
  }

  #pathsOf(vbucket: number, segmentId: number): string[] {
    const { place } = this.#parts.state;
    return [segmentFile, indexFile].map((fileOf) => fileOf(place, vbucket, segmentId).path);
  }

  #isDamageTo({ id, segment }: VBucket, error: unknown): boolean {
    return error instanceof CorruptionError && this.#pathsOf(id, segment.id).includes(error.file);
  }

  #noteDamage(vbucket: VBucket, error: CorruptionError): void {
    if (!this.damaged.has(vbucket)) this.#parts.state.health.notify(error);
    this.damaged.set(vbucket, error);
  }
}
