/**
 * An incremental backup brings an earlier one up to date. It takes from the store only the records
 * that the backup lacks, and leaves every record in a segment, with no garbage.
 *
 * Invariant: the folder is a whole backup at every moment. Nothing that its manifest lists is
 * changed or removed until one save of the manifest has switched to the new files.
 */
import { join } from 'node:path';
import { ANY_GARBAGE, valueRewrites } from '../../../compaction/policy.js';
import { encodeFileHeader } from '../../../format/file-header.js';
import type { Manifest, ValueFile } from '../../../format/manifest.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { CopyFiles, Holding } from '../../../wal/backup/held-records.js';
import type { LogPlaces } from '../../../wal/backup/log-places.js';
import type { RunsToGather } from '../../../wal/backup/run-update.js';
import type { SegmentsToUpdate } from '../../../wal/backup/segment-update.js';
import { makeSubfolder } from '../../../wal/folder/folder.js';
import { type KeyedPlace, logFile, SEGMENTS_NAME } from '../../../wal/folder/store-files.js';
import { syncDirectory, writeSyncedFile } from '../../../wal/io/disk.js';
import { COPY_STEP_BYTES, FILE_COST_BYTES } from '../../../wal/io/file-copy.js';
import { type ManifestCopies, writeManifest } from '../../../wal/manifest/manifest-file.js';
import { writeSpareCodebooks } from '../../../wal/manifest/spare-codebooks.js';
import { checkSaveable } from '../../../wal/manifest/version.js';
import type { DamagedPlace } from '../../../wal/record-check.js';
import { Failpoint, reach } from '../../../wal/tasks/failpoints.js';
import { LiveCatalog } from '../catalog/catalog.js';
import { lossReason } from './check.js';
import { commonCommit } from './common-commit.js';
import { backupManifest, type BackupTask } from './task.js';

type SortedLog = { generation: number; places: LogPlaces }[];

/** `earlier` is the manifest of the backup in the task's folder. Gives the number of bytes copied. */
export function updateBackup(task: BackupTask, earlier: ManifestCopies): Promise<number> {
  return new Update(task, earlier.manifest).run(earlier.inStep);
}

class Update {
  readonly #task: BackupTask;
  readonly #earlier: Manifest;
  readonly #catalog: LiveCatalog;
  readonly #storePlace: KeyedPlace;
  readonly #place: KeyedPlace;
  /** It starts as the store's, and each step puts the backup's own files in it. */
  readonly #next: Manifest;
  /** The store's runs, and then one for each generation of its log. */
  readonly #runs: RunsToGather['sources'];
  #sequence: number;
  #lastFileId: number;
  #copiedBytes: number = 0;

  constructor(task: BackupTask, earlier: Manifest) {
    const { pinned, source, folder } = task;
    const { storeId, hashSeed } = pinned;
    this.#task = task;
    this.#earlier = earlier;
    this.#catalog = new LiveCatalog(pinned.catalog);
    this.#storePlace = { folder: source.folder, storeId, hashSeed };
    this.#place = { folder, storeId, hashSeed };
    this.#runs = pinned.runs.map((run) => ({ place: this.#storePlace, run }));
    this.#sequence = earlier.sequence;
    this.#lastFileId = earlier.fileIdCeiling;
    // The segments share an id, and the run has one. So may each log's run and each value file.
    const fileIdCeiling =
      earlier.fileIdCeiling + 2 + pinned.logs.length + earlier.valueFiles.length;
    this.#next = {
      ...backupManifest(task),
      fileIdCeiling,
      checkpointedCommit: pinned.durableCommit,
    };
  }

  async run(areCopiesInStep: boolean): Promise<number> {
    const { runtime, folder } = this.#task;
    await makeSubfolder(runtime.disk, join(folder, SEGMENTS_NAME));
    // A copy of the manifest that is behind may list what the other takes for leftovers.
    if (!areCopiesInStep) await this.#save(this.#earlier);
    await this.#tidy(this.#earlier);
    // No id may be used twice, even if the backup is opened after an interruption.
    await this.#save({ ...this.#earlier, fileIdCeiling: this.#next.fileIdCeiling });
    try {
      await this.#writeFiles();
    } catch (error) {
      // Only to give the room back: the earlier backup is whole either way.
      await this.#tidy(this.#earlier).catch(() => undefined);
      throw error;
    }
    await this.#switchFiles();
    return this.#copiedBytes;
  }

  async #writeFiles(): Promise<void> {
    const { runtime, folder } = this.#task;
    const next = this.#next;
    const valueFiles = await runtime.runJob('soundValueFiles', {
      place: this.#place,
      valueFiles: this.#earlier.valueFiles,
    });
    await this.#updateSegments(
      valueFiles,
      await this.#digestStoreLog(),
      await this.#sortEarlierLog(),
    );
    await this.#keepUsedValues(valueFiles);
    await this.#gatherRuns();
    const isKept = ({ collectionId }: { collectionId: number }): boolean =>
      this.#catalog.has(collectionId);
    next.tallies = next.tallies.filter(isKept);
    next.codebooks = next.codebooks.filter(isKept);

    const log = logFile(this.#place, this.#earlier.nextGeneration);
    await writeSyncedFile(runtime.disk, log.path, encodeFileHeader(log));
    next.logs = [{ generation: log.fileId, length: 0 }];
    next.nextGeneration = log.fileId + 1;
    await syncDirectory(runtime.disk, join(folder, SEGMENTS_NAME));
    await syncDirectory(runtime.disk, folder);
    await this.#step();
  }

  /** It cannot be called off, since only its end takes the garbage out of the folder. */
  async #switchFiles(): Promise<void> {
    const { runtime, folder } = this.#task;
    const [earlier, next] = [this.#earlier, this.#next];
    // The spare copy must serve whichever manifest a crash leaves.
    const codebooks = [...earlier.codebooks, ...next.codebooks];
    await writeSpareCodebooks(runtime.disk, folder, { ...next, codebooks });
    await this.#save(next);
    await this.#tidy(next);
    await writeSpareCodebooks(runtime.disk, folder, next);

    const marks = next.segments.flatMap((segment, vbucket) => {
      const { id, length } = earlier.segments[vbucket]!;
      return segment.id === id && segment.length > length
        ? { vbucket, segment, offset: length }
        : [];
    });
    if (marks.length === 0) return syncDirectory(runtime.disk, folder);
    const lengths = await runtime.runJob('extendIndexes', { place: this.#place, marks });
    marks.forEach(({ segment }, index) => (segment.indexLength = lengths[index]!));
    await this.#save(next);
  }

  async #digestStoreLog(): Promise<SortedLog> {
    const { runtime, source, pinned } = this.#task;
    const next = this.#next;
    const sorted: SortedLog = [];
    let firstCommit = pinned.checkpointedCommit + 1;
    for (const [index, log] of pinned.logs.entries()) {
      await this.#step();
      const durableCommit = source.files.lastCommits[index]!;
      const { places, tallies, run, hasLostEntries, damage } = await runtime.runJob('digestLog', {
        chain: { place: this.#storePlace, logs: [log], firstCommit, durableCommit },
        tallies: next.tallies,
        target: this.#place,
        runId: ++this.#lastFileId,
      });
      this.#report(damage);
      sorted.push({ generation: log.generation, places });
      next.tallies = tallies;
      if (run !== undefined) this.#runs.push({ place: this.#place, run });
      if (hasLostEntries) next.filledIndexes = [];
      firstCommit = durableCommit + 1;
    }
    return sorted;
  }

  async #sortEarlierLog(): Promise<SortedLog> {
    const sorted: SortedLog = [];
    let firstCommit = this.#earlier.checkpointedCommit + 1;
    for (const log of this.#earlier.logs) {
      await this.#step();
      const chain = {
        place: this.#place,
        logs: [log],
        firstCommit,
        durableCommit: firstCommit - 1,
      };
      const { places, nextCommit } = await this.#task.runtime.runJob('placeRecords', chain);
      sorted.push({ generation: log.generation, places });
      firstCommit = nextCommit;
    }
    return sorted;
  }

  async #updateSegments(
    valueFiles: ValueFile[],
    storeLog: SortedLog,
    earlierLog: SortedLog,
  ): Promise<void> {
    const { runtime, pinned, onProgress } = this.#task;
    const earlier = this.#earlier;
    const backup: CopyFiles = { place: { ...this.#place, hashSeed: earlier.hashSeed }, valueFiles };
    const common = {
      store: { place: this.#storePlace, valueFiles: pinned.valueFiles },
      backup,
      commonCommit: commonCommit(earlier, pinned),
      collectionIds: this.#catalog.all().map(({ id }) => id),
      segmentId: ++this.#lastFileId,
    };
    const batches = batchesOf(pinned, storeLog);
    const totalBytes = batches.reduce((sum, { bytes }) => sum + bytes, 0);
    let doneBytes = 0;
    onProgress?.({ doneBytes, totalBytes });
    this.#next.segments = [];
    for (const batch of batches) {
      await this.#step();
      const vbuckets: SegmentsToUpdate['vbuckets'] = batch.vbuckets.map((vbucket) => ({
        vbucket,
        inStore: holdingOf(pinned, storeLog, vbucket),
        inBackup: holdingOf(earlier, earlierLog, vbucket),
      }));
      const { segments, copiedBytes, damage, loss } = await runtime.runJob('updateSegments', {
        ...common,
        vbuckets,
      });
      this.#report(damage);
      if (loss !== undefined)
        throw new CorruptionError(
          loss.file,
          loss.offset,
          lossReason(loss, this.#catalog.byId(loss.collectionId)!),
        );
      this.#next.segments.push(...segments);
      this.#copiedBytes += copiedBytes;
      doneBytes += batch.bytes;
      onProgress?.({ doneBytes, totalBytes });
    }
  }

  async #keepUsedValues(valueFiles: ValueFile[]): Promise<void> {
    const { runtime } = this.#task;
    const [place, next] = [this.#place, this.#next];
    next.valueFiles = valueFiles;
    if (valueFiles.length === 0) return;
    const used = await runtime.runJob('surveyValues', { place, segments: next.segments });
    for (const { source, values } of valueRewrites(valueFiles, used, ANY_GARBAGE)) {
      await this.#step();
      const id = ++this.#lastFileId;
      const rewritten =
        values && (await runtime.runJob('rewriteValues', { place, source, id, values }));
      next.valueFiles = next.valueFiles.flatMap((file) =>
        file === source ? (rewritten ?? []) : file,
      );
    }
  }

  /** If one of the store's runs is damaged the backup gets none, and a restored store makes its own. */
  async #gatherRuns(): Promise<void> {
    const { runtime, source, pinned } = this.#task;
    const next = this.#next;
    const collections = this.#catalog.all();
    const defined = new Set(collections.flatMap(({ indexes }) => indexes.map(({ id }) => id)));
    next.filledIndexes = next.filledIndexes.filter(({ id }) => defined.has(id));
    next.runs = [];
    if (next.needsOrder) return void (next.filledIndexes = []);
    await this.#step();
    try {
      const run = await runtime.runJob('gatherRuns', {
        sources: this.#runs,
        target: this.#place,
        id: ++this.#lastFileId,
        spaces: [
          ...collections.map(({ id }) => id),
          ...next.filledIndexes.map(({ space }) => space),
        ],
      });
      if (run !== undefined) next.runs = [run];
      this.#copiedBytes += pinned.runs.reduce((sum, { length }) => sum + length, 0);
    } catch (error) {
      if (!(error instanceof CorruptionError)) throw error;
      source.onDamage?.(error);
      next.needsOrder = true;
      next.filledIndexes = [];
    }
  }

  async #step(): Promise<void> {
    await reach(Failpoint.BackupStep, []);
    this.#task.cancellation.check();
  }

  #report(damage: readonly DamagedPlace[]): void {
    for (const { file, offset, reason } of damage)
      this.#task.source.onDamage?.(new CorruptionError(file, offset, reason));
  }

  async #save(manifest: Manifest): Promise<void> {
    const { runtime, folder } = this.#task;
    await writeManifest(
      runtime.disk,
      folder,
      checkSaveable({ ...manifest, sequence: ++this.#sequence }),
    );
  }

  #tidy(manifest: Manifest): Promise<void> {
    return this.#task.runtime.runJob('tidyBackup', { folder: this.#task.folder, manifest });
  }
}

function holdingOf({ segments }: Manifest, log: SortedLog, vbucket: number): Holding {
  const logged = log.flatMap(({ generation, places }) => {
    const offsets = places.get(vbucket);
    return offsets === undefined ? [] : { generation, offsets };
  });
  return { segment: segments[vbucket]!, logged };
}

/** All vBuckets, in batches that each keep the shared worker busy only briefly. */
function batchesOf(
  { segments, logs }: Manifest,
  log: SortedLog,
): { vbuckets: number[]; bytes: number }[] {
  const logged = segments.map((_, vbucket) =>
    log.reduce((sum, { places }) => sum + (places.get(vbucket)?.length ?? 0), 0),
  );
  const logBytes = logs.reduce((sum, { length }) => sum + length, 0);
  const recordBytes =
    logBytes /
    Math.max(
      1,
      logged.reduce((sum, count) => sum + count),
    );
  const batches: { vbuckets: number[]; bytes: number }[] = [];
  let cost = Infinity;
  for (const [vbucket, { summary }] of segments.entries()) {
    if (cost >= COPY_STEP_BYTES) {
      batches.push({ vbuckets: [], bytes: 0 });
      cost = 0;
    }
    const bytes = summary.totalBytes + Math.round(logged[vbucket]! * recordBytes);
    batches.at(-1)!.vbuckets.push(vbucket);
    batches.at(-1)!.bytes += bytes;
    cost += bytes === 0 ? 0 : Math.max(bytes, FILE_COST_BYTES);
  }
  return batches;
}
