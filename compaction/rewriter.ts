/** Rewrites segments without their garbage, a batch at a time, and puts them in the old ones' place. */
import { CorruptionError } from '../format/storage-errors.js';
import { segmentAndIndex, segmentFile } from '../wal/folder/store-files.js';
import {
  COPY_STEP_BYTES,
  copyInSteps,
  FILE_COST_BYTES,
  type FileCopy,
} from '../wal/io/file-copy.js';
import type { Cancellation } from '../wal/tasks/cancellation.js';
import { unixSeconds } from '../wal/io/clock.js';
import { compactions, publish } from '../wal/tasks/diagnostics.js';
import { Failpoint, reach } from '../wal/tasks/failpoints.js';
import type { CompactionHost } from './host.js';
import type { Plan } from './plan.js';
import { neededBytes, purgeHorizon, type Worth } from './policy.js';
import { fileBytes } from './space.js';

const STEP_BYTES_MIN: number = 4096;
/** Under a rate limit, this many steps make a second. */
const STEPS_PER_SECOND: number = 4;
/** A batch shares one save of the manifest, and needs room on the disk until then. */
const STEPS_PER_BATCH: number = 2;
const BATCH_SHARE_OF_FREE_SPACE: number = 1 / 3;
const BATCH_BYTES_OVER_QUOTA: number = 1024 * 1024;

export class Rewriter {
  segmentsRewritten: number = 0;
  reclaimedBytes: number = 0;
  /** To segments, indexes and value files. */
  writtenBytes: number = 0;
  /** The vBuckets whose segments cannot be read, and are left as they are. */
  readonly damaged: Map<number, CorruptionError> = new Map();
  /** The monotonic time from which the rate limit allows another step. */
  readyAt: number = 0;
  readonly #host: CompactionHost;
  readonly #bytesPerSecond: number;
  readonly #stepBytes: number;

  constructor(host: CompactionHost, bytesPerSecond: number) {
    this.#host = host;
    this.#bytesPerSecond = bytesPerSecond;
    this.#stepBytes = Math.max(
      STEP_BYTES_MIN,
      Math.min(COPY_STEP_BYTES, Math.floor(bytesPerSecond / STEPS_PER_SECOND)),
    );
  }

  /** Takes as many vBuckets from the front of `queue` as one batch should have. */
  takeBatch(queue: number[]): number[] {
    const host = this.#host;
    const freeBytes = host.freeBytes();
    // A quota does not show in the free space.
    const isOverQuota = !host.isDiskShort() && host.health.report().state === 'disk-full';
    let room = Math.min(
      STEPS_PER_BATCH * this.#stepBytes,
      host.generationBytes / 2,
      isOverQuota ? BATCH_BYTES_OVER_QUOTA : BATCH_SHARE_OF_FREE_SPACE * freeBytes,
    );
    const fileCost = Math.min(FILE_COST_BYTES, room / 16);
    const count = queue.findIndex((id) => {
      const { summary, length } = host.versions.current.segments[id]!;
      room -= Math.max(fileCost, Math.min(length, neededBytes(summary)));
      return room < 0;
    });
    return queue.splice(0, count === -1 ? queue.length : Math.max(1, count));
  }

  /** Gives those of `batch` that were worth it. If it fails, the old files are still in use. */
  rewrite(batch: number[], worth: Worth, cancellation: Cancellation): Promise<Set<number>> {
    return cancellation.inTurn(
      (work) => this.#host.exclusively(work),
      () => this.#rewrite(batch, worth, cancellation),
    );
  }

  /** Resolves when the rate limit allows a step that writes this much. */
  async awaitRate(bytes: number, cancellation: Cancellation): Promise<void> {
    await cancellation.sleepUntil(this.readyAt);
    this.readyAt = this.#host.clock.monotonic() + (1000 * bytes) / this.#bytesPerSecond;
  }

  async #rewrite(batch: number[], worth: Worth, cancellation: Cancellation): Promise<Set<number>> {
    if (batch.length === 0) return new Set();
    const { versions, clock } = this.#host;
    const startedAt = clock.monotonic();
    cancellation.check();
    const segmentId = await versions.newFileId();
    let plans: Plan[];
    try {
      plans = await this.#writeFiles(batch, segmentId, worth, cancellation);
    } catch (error) {
      for (const id of batch) versions.abandonSegment(id, segmentId);
      // What cannot be removed now is tried again with the next batch.
      await this.#host.removeAbandonedFiles().catch(() => undefined);
      cancellation.check();
      const victim = batch.find((id) => this.#isDamageTo(id, error));
      if (victim === undefined) throw error;
      this.#noteDamage(victim, error as CorruptionError);
      const others = batch.filter((id) => id !== victim);
      return this.#rewrite(others, worth, cancellation);
    }
    return this.#install(batch, plans, segmentId, startedAt);
  }

  async #writeFiles(
    batch: number[],
    segmentId: number,
    worth: Worth,
    cancellation: Cancellation,
  ): Promise<Plan[]> {
    const host = this.#host;
    const { clock, versions } = host;
    const { place } = versions;
    const { segments, settings } = versions.current;
    await reach(Failpoint.CompactionPlan);
    const plans = await host.planRewrites({
      place,
      sources: batch.map((vbucket) => ({ vbucket, segment: segments[vbucket]! })),
      segmentId,
      collectionIds: host.keptCollectionIds(),
      purgeHorizon: purgeHorizon(unixSeconds(clock), settings.purgeInterval),
      worth,
      cancelled: cancellation.cancelled,
    });

    const copies = plans.flatMap((plan, index): FileCopy[] => {
      if (plan.outcome !== 'rewrite') return [];
      const id = batch[index]!;
      const header = segmentFile(place, id, segmentId);
      const source = segmentFile(place, id, segments[id]!.id).path;
      return [
        { source, target: header.path, header, runs: plan.runs, length: plan.segment.length },
      ];
    });
    await copyInSteps(copies, this.#stepBytes, async (pieces, bytes) => {
      await this.awaitRate(bytes, cancellation);
      await reach(Failpoint.CompactionStep, pieces);
      await host.copyPieces(pieces);
    });
    if (copies.length > 0) await host.syncSegmentNames();
    return plans;
  }

  async #install(
    batch: number[],
    plans: Plan[],
    segmentId: number,
    startedAt: number,
  ): Promise<Set<number>> {
    const { clock, versions } = this.#host;
    const rewritten = new Set<number>();
    let writtenBytes = 0;
    let reclaimedBytes = 0;
    for (const [index, plan] of plans.entries()) {
      const id = batch[index]!;
      const before = versions.current.segments[id]!;
      if (plan.outcome === 'damaged') {
        this.#noteDamage(id, new CorruptionError(plan.file, plan.offset, plan.reason));
        versions.abandonSegment(id, segmentId);
      } else if (plan.outcome === 'rewrite') {
        await this.#host.install(id, plan.segment);
        rewritten.add(id);
        writtenBytes += fileBytes([plan.segment]);
        reclaimedBytes += fileBytes([before]) - fileBytes([plan.segment]);
      } else if (before.needsRecount) {
        await this.#host.install(id, plan.segment);
      }
    }
    if (rewritten.size === 0) return rewritten;

    this.segmentsRewritten += rewritten.size;
    this.writtenBytes += writtenBytes;
    this.reclaimedBytes += reclaimedBytes;
    publish(compactions, {
      folder: versions.place.folder,
      durationMs: clock.monotonic() - startedAt,
      vbuckets: [...rewritten],
      writtenBytes,
      reclaimedBytes,
    });
    return rewritten;
  }

  #isDamageTo(vbucket: number, error: unknown): boolean {
    const { place, current } = this.#host.versions;
    const files = segmentAndIndex(place, vbucket, current.segments[vbucket]!.id);
    return error instanceof CorruptionError && files.some(({ path }) => path === error.file);
  }

  #noteDamage(vbucket: number, error: CorruptionError): void {
    this.#host.health.notify(error);
    this.damaged.set(vbucket, error);
  }
}
