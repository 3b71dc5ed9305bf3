/**
 * Takes all but the live documents and the tombstones out of a backup that is not yet finished, so
 * that what a user has removed cannot be read in it. The steps are those of a checkpoint and a
 * compaction. None has to survive a crash, since the folder is refused until its backup is finished.
 */
import { ANY_GARBAGE, knownGarbage, valueRewrites } from '../../../compaction/policy.js';
import { encodeFileHeader } from '../../../format/file-header.js';
import type { Manifest } from '../../../format/manifest.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import {
  filesOf,
  logFile,
  runFile,
  segmentAndIndex,
  segmentFile,
} from '../../../wal/folder/store-files.js';
import { writeSyncedFile } from '../../../wal/io/disk.js';
import { COPY_STEP_BYTES, copyInSteps } from '../../../wal/io/file-copy.js';
import { LiveCatalog } from '../catalog/catalog.js';
import { type Copy, segmentBatches } from './check.js';

/** Gives the manifest of what is left. With no garbage in the log, a small backup stays a few files. */
export async function purgeCopy(copy: Copy, hasLogGarbage: boolean): Promise<Manifest> {
  const purge = new Purge(copy);
  if (hasLogGarbage || purge.hasDropped) await purge.checkpoint();
  await purge.rewriteSegments();
  await purge.rewriteValues();
  await purge.mergeRuns();
  return purge.finish();
}

class Purge {
  readonly #copy: Copy;
  readonly #manifest: Manifest;
  readonly #collectionIds: number[];
  readonly #isKept: (of: { collectionId: number }) => boolean;
  /** Every file that has been in the copy. */
  readonly #paths: Set<string>;

  constructor(copy: Copy) {
    const catalog = new LiveCatalog(copy.manifest.catalog);
    this.#copy = copy;
    this.#paths = new Set(filesOf(copy.place, copy.manifest).map(({ path }) => path));
    this.#manifest = { ...copy.manifest, segments: [...copy.manifest.segments] };
    this.#collectionIds = catalog.all().map(({ id }) => id);
    const defined = new Set(catalog.all().flatMap(({ indexes }) => indexes.map(({ id }) => id)));
    this.#manifest.filledIndexes = copy.manifest.filledIndexes.filter(({ id }) => defined.has(id));
    this.#isKept = ({ collectionId }) => catalog.has(collectionId);
  }

  get hasDropped(): boolean {
    return !this.#manifest.tallies.every(this.#isKept);
  }

  async checkpoint(): Promise<void> {
    const { runtime, place, lastCommits } = this.#copy;
    const manifest = this.#manifest;
    for (const [index, log] of manifest.logs.entries()) {
      await this.#step();
      const durableCommit = lastCommits[index]!;
      const runId = this.#newId();
      this.#paths.add(runFile(place, runId).path);
      const done = await runtime.runJob('writeCheckpoint', {
        chain: { place, logs: [log], firstCommit: manifest.checkpointedCommit + 1, durableCommit },
        segments: manifest.segments,
        tallies: manifest.tallies,
        run: manifest.needsOrder ? undefined : { id: runId, keepsRemovals: true },
        valueFileIds: [this.#newId()],
      });
      manifest.segments = done.segments;
      manifest.tallies = done.tallies;
      manifest.runs = done.run === undefined ? manifest.runs : [...manifest.runs, done.run];
      manifest.valueFiles = [...manifest.valueFiles, ...done.valueFiles];
      manifest.checkpointedCommit = durableCommit;
      if (done.hasLostEntries) manifest.filledIndexes = [];
    }
    await this.#step();
    const log = logFile(place, manifest.nextGeneration++);
    await writeSyncedFile(runtime.disk, log.path, encodeFileHeader(log));
    manifest.logs = [{ generation: log.fileId, length: 0 }];
  }

  async rewriteSegments(): Promise<void> {
    const { runtime, place, cancellation } = this.#copy;
    const { segments } = this.#manifest;
    const { hasDropped } = this;
    const segmentId = this.#newId();
    for (const batch of segmentBatches(this.#manifest)) {
      const sources = batch.filter(
        ({ segment }) => hasDropped || segment.needsRecount || knownGarbage(segment) > 0,
      );
      if (sources.length === 0) continue;
      cancellation.check();
      const plans = await runtime.runJob('planRewrites', {
        place,
        sources,
        segmentId,
        collectionIds: this.#collectionIds,
        purgeHorizon: 0,
        worth: ANY_GARBAGE,
        cancelled: cancellation.cancelled,
      });
      const replaced: string[] = [];
      const copies = plans.flatMap((plan, index) => {
        if (plan.outcome === 'damaged')
          throw new CorruptionError(plan.file, plan.offset, plan.reason);
        const { vbucket, segment } = sources[index]!;
        segments[vbucket] = plan.segment;
        if (plan.outcome === 'keep') return [];
        const old = segmentAndIndex(place, vbucket, segment.id).map(({ path }) => path);
        const header = segmentFile(place, vbucket, segmentId);
        replaced.push(...old);
        return {
          source: old[0]!,
          target: header.path,
          header,
          runs: plan.runs,
          length: plan.segment.length,
        };
      });
      await copyInSteps(copies, COPY_STEP_BYTES, (pieces) => runtime.runJob('copyPieces', pieces));
      await runtime.runJob('removeFiles', replaced);
    }
  }

  async rewriteValues(): Promise<void> {
    const { runtime, place } = this.#copy;
    const manifest = this.#manifest;
    if (manifest.valueFiles.length === 0) return;
    const used = await runtime.runJob('surveyValues', { place, segments: manifest.segments });
    for (const { source, values } of valueRewrites(
      manifest.valueFiles,
      used,
      ANY_GARBAGE,
    ).reverse()) {
      await this.#step();
      const rewritten =
        values &&
        (await runtime.runJob('rewriteValues', { place, source, id: this.#newId(), values }));
      manifest.valueFiles = manifest.valueFiles.flatMap((file) =>
        file === source ? (rewritten ?? []) : file,
      );
    }
  }

  /** It reads every run, so a damaged one is left out, and the restored store makes its own. */
  async mergeRuns(): Promise<void> {
    const { runtime, place } = this.#copy;
    const manifest = this.#manifest;
    if (manifest.runs.length === 0) return;
    await this.#step();
    const id = this.#newId();
    this.#paths.add(runFile(place, id).path);
    try {
      const job = {
        place,
        id,
        runs: manifest.runs,
        keepsRemovals: false,
        spaces: [...this.#collectionIds, ...manifest.filledIndexes.map(({ space }) => space)],
      };
      const merged = await runtime.runJob('mergeRuns', job);
      manifest.runs = merged === undefined ? [] : [merged];
    } catch (error) {
      if (!(error instanceof CorruptionError)) throw error;
      Object.assign(manifest, { runs: [], needsOrder: true, filledIndexes: [] });
    }
  }

  async finish(): Promise<Manifest> {
    await this.#step();
    const { tallies, codebooks } = this.#manifest;
    return {
      ...this.#manifest,
      tallies: tallies.filter(this.#isKept),
      codebooks: codebooks.filter(this.#isKept),
    };
  }

  /** Gives back the room of the files that the last step has replaced. */
  async #step(): Promise<void> {
    const { runtime, place, cancellation } = this.#copy;
    cancellation.check();
    const listed = new Set(filesOf(place, this.#manifest).map(({ path }) => path));
    const replaced = [...this.#paths].filter((path) => !listed.has(path));
    for (const path of replaced) this.#paths.delete(path);
    for (const path of listed) this.#paths.add(path);
    if (replaced.length > 0) await runtime.runJob('removeFiles', replaced);
  }

  #newId(): number {
    return ++this.#manifest.fileIdCeiling;
  }
}
