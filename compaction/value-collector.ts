/**
 * Reclaims the large values that no segment points at any more.
 *
 * Invariant: a value stays for as long as a listed segment has a record of it, superseded or not. So
 * a value becomes garbage only when a rewrite of its segment drops that record.
 */
import type { ValueFile } from '../format/manifest.js';
import { CorruptionError } from '../format/storage-errors.js';
import { valueFile } from '../wal/folder/store-files.js';
import type { Cancellation } from '../wal/tasks/cancellation.js';
import { Failpoint, reach } from '../wal/tasks/failpoints.js';
import type { CompactionHost } from './host.js';
import { isWorthReclaiming, type PlannedValues, valueRewrites, type Worth } from './policy.js';
import type { Rewriter } from './rewriter.js';

export class ValueCollector {
  readonly #host: CompactionHost;
  /** Its rate limit and its counters are shared. */
  readonly #rewriter: Rewriter;
  /** What the last survey found worth doing, the best last. Values that were garbage then still are. */
  #pending: PlannedValues[] = [];
  /** The garbage that the last survey left alone. Only what has come since calls for another. */
  #leftBytes: number = 0;

  constructor(host: CompactionHost, rewriter: Rewriter) {
    this.#host = host;
    this.#rewriter = rewriter;
  }

  isDue(worth: Worth): boolean {
    if (this.#pending.length > 0) return true;
    const { valueGarbage, valueBytes } = this.#host.space.measure();
    this.#leftBytes = Math.min(this.#leftBytes, valueGarbage);
    const isWorthIt = isWorthReclaiming(valueGarbage, valueBytes, worth);
    return (
      isWorthIt &&
      isWorthReclaiming(valueGarbage - this.#leftBytes, valueBytes, {
        ...worth,
        share: worth.share / 4,
      })
    );
  }

  /** Reclaims one file's garbage, after a survey if none is pending. Gives false if no more is pending. */
  step(worth: Worth, cancellation: Cancellation): Promise<boolean> {
    return cancellation.inTurn(
      (work) => this.#host.exclusively(work),
      async () => {
        if (this.#pending.length === 0) await this.#survey(worth);
        do await this.#reclaim(this.#pending.pop(), cancellation);
        while (this.#pending.length > 0 && this.#pending.at(-1)!.values === undefined);
        if (this.#pending.length === 0) this.#leftBytes = this.#host.space.measure().valueGarbage;
        return this.#pending.length > 0;
      },
    );
  }

  async reclaimAll(worth: Worth, cancellation: Cancellation): Promise<void> {
    this.#pending = [];
    if (this.#host.versions.current.valueFiles.length > 0)
      while (await this.step(worth, cancellation));
  }

  async #survey(worth: Worth): Promise<void> {
    const { place, current } = this.#host.versions;
    const hasOtherCopies = current.membership.copies > 1;
    const used = await this.#unlessDamaged(
      this.#host.surveyValues({ place, segments: current.segments, hasOtherCopies }),
    );
    if (used === undefined) return;
    this.#pending = valueRewrites(current.valueFiles, used, worth);
  }

  async #reclaim(rewrite: PlannedValues | undefined, cancellation: Cancellation): Promise<void> {
    const host = this.#host;
    const { versions } = host;
    if (rewrite === undefined || !versions.current.valueFiles.includes(rewrite.source)) return;
    const { source, values, gainedBytes } = rewrite;
    if (values === undefined) return this.#replace(source, undefined);
    const id = await versions.newFileId();
    try {
      await this.#rewriter.awaitRate(source.length - gainedBytes, cancellation);
      await reach(Failpoint.ValueRewrite);
      const rewritten = await this.#unlessDamaged(
        host.rewriteValues({ place: versions.place, source, id, values }),
      );
      if (rewritten !== undefined) this.#replace(source, rewritten);
    } finally {
      versions.abandonUnlessListed(valueFile(versions.place, { ...source, id }));
    }
  }

  #replace(source: ValueFile, rewritten: ValueFile | undefined): void {
    const { valueFiles } = this.#host.versions.current;
    this.#host.installValueFiles(
      valueFiles.flatMap((file) => (file === source ? (rewritten ?? []) : file)),
    );
    this.#rewriter.writtenBytes += rewritten?.length ?? 0;
    this.#rewriter.reclaimedBytes += source.length - (rewritten?.length ?? 0);
  }

  /** Files that cannot be read are reported, and left as they are. */
  #unlessDamaged<Result>(work: Promise<Result>): Promise<Result | undefined> {
    return work.catch((error: unknown) => {
      if (!(error instanceof CorruptionError)) throw error;
      return void this.#host.health.notify(error);
    });
  }
}
