/**
 * Turns a store of format 1 into one of today's, in its own folder. The caller has the folder's lock.
 *
 * Invariant: until the manifest is replaced, only files that format 1 does not list are written. So
 * whatever interrupts a migration, the release that wrote the store still opens it, and the next
 * migration starts afresh. From the first rename on, the new files are complete and count.
 */
import { join } from 'node:path';
import { encodeFileHeader, FILE_HEADER_BYTES } from '../../format/file-header.js';
import { encodeManifest, type Manifest, type Run, type Segment } from '../../format/manifest.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { emptySummary, Tallies } from '../../format/summary.js';
import { makeSubfolder, strayFiles } from '../../wal/folder/folder.js';
import {
  FIRST_SEGMENT_ID,
  type KeyedPlace,
  logFile,
  SEGMENTS_NAME,
} from '../../wal/folder/store-files.js';
import { isOutOfSpace, syncDirectory, writeSyncedFile } from '../../wal/io/disk.js';
import {
  type ManifestCopies,
  prepareManifest,
  switchManifest,
} from '../../wal/manifest/manifest-file.js';
import { checkSaveable } from '../../wal/manifest/version.js';
import type { DamagedPlace } from '../../wal/record-check.js';
import type { RebuildMark } from '../../wal/runs/run-rebuild.js';
import type { Progress } from '../../wal/tasks/cancellation.js';
import type { JobOutput } from '../runtime/jobs.js';
import type { Runtime } from '../runtime/runtime.js';
import { type Conversion, DAMAGED_PLACES_MAX } from './convert-segments.js';
import type { OldLog } from './format-1/log.js';
import { noRoom, roomNeeded } from './room.js';
import { removeScanFolder } from './scan-folder.js';

/** One job takes whole vBuckets up to this much. Other stores get the worker thread in between. */
const STEP_BYTES: number = 16 * 1024 * 1024;
const STEP_VBUCKETS_MAX: number = 64;
/** The part of the progress that stands for putting the keys in order. */
const ORDERING_SHARE: number = 0.2;

export interface MigrationProgress extends Progress {
  /** The store's own, or that of a replica in a folder. */
  folder: string;
}

type Source = Conversion['vbuckets'][number];

interface Plan {
  place: KeyedPlace;
  old: Manifest;
  log: OldLog;
  sources: Source[];
  /** Hears how much of the work is done, from 0 to 1. */
  report(share: number): void;
}

/**
 * Gives the new manifest. Its `damage` also has what was found in the old files and carried over.
 * `scratch` is where the runtime's disk puts the new files, if the store is opened read-only.
 */
export async function migrateStore(
  runtime: Runtime,
  folder: string,
  copies: ManifestCopies & { oldBytes: Buffer },
  onProgress: ((progress: MigrationProgress) => void) | undefined,
  scratch?: string,
): Promise<ManifestCopies> {
  const { disk } = runtime;
  const old = copies.manifest;
  const plan = await planMigration(runtime, folder, old, onProgress);
  const neededBytes = roomNeeded(plan.sources, copies.bytes);
  const removable = scratch === undefined ? strayFiles(disk, folder, old) : [];
  const freeBytes = removable.reduce(
    (sum, path) => sum + (disk.status(path)?.size ?? 0),
    disk.freeBytes?.(folder) ?? Infinity,
  );
  if (freeBytes < neededBytes) throw noRoom(folder, scratch, neededBytes, freeBytes);
  plan.report(0);

  const removeStrays = async (manifest: Manifest): Promise<void> =>
    runtime.runJob('removeFiles', strayFiles(disk, folder, manifest));
  if (!copies.inStep) {
    // The other copy may list files that this one does not.
    await prepareManifest(disk, folder, copies.oldBytes);
    await switchManifest(disk, folder);
  }
  let written: { manifest: Manifest; damage: DamagedPlace[] };
  let bytes: Buffer;
  try {
    await removeStrays(old);
    written = await writeNewFiles(runtime, plan);
    bytes = encodeManifest(written.manifest);
    await prepareManifest(disk, folder, bytes);
    await removeScanFolder(disk, folder);
  } catch (error) {
    // The next migration removes whatever cannot be removed now.
    await removeStrays(old).catch(() => undefined);
    throw isOutOfSpace(error) ? noRoom(folder, scratch, neededBytes, undefined, error) : error;
  }
  await switchManifest(disk, folder);
  await removeStrays(written.manifest);
  plan.report(1);
  const carried = written.damage
    .slice(0, DAMAGED_PLACES_MAX)
    .map(({ file, offset, reason }) => new CorruptionError(file, offset, reason));
  return {
    manifest: written.manifest,
    bytes: bytes.length,
    inStep: true,
    damage: [...copies.damage, ...carried],
  };
}

/** Reads the log, and refuses a store of which more than single records is damaged. It writes nothing. */
async function planMigration(
  runtime: Runtime,
  folder: string,
  old: Manifest,
  onProgress: ((progress: MigrationProgress) => void) | undefined,
): Promise<Plan> {
  const place = { folder, storeId: old.storeId, hashSeed: runtime.randomBytes(4).readInt32LE() };
  const log = await runtime.runJob('readOldLog', {
    place,
    logs: old.logs,
    firstCommit: old.checkpointedCommit + 1,
    durableCommit: old.durableCommit,
    vbuckets: old.settings.vbuckets,
  });
  const obstacle =
    log.gaps[0] ??
    log.lostCatalog ??
    (await runtime.runJob('findWrongSegment', { place, segments: old.segments }));
  if (obstacle !== undefined) {
    throw new CorruptionError(
      obstacle.file,
      obstacle.offset,
      `${obstacle.reason}. The store has format 1, and was not migrated or changed: put the file back from a copy, restore a backup, or get what is left with "settledb salvage"`,
    );
  }

  const sources = old.segments
    .map((listed, vbucket): Source => {
      const { id, length, summary } = listed;
      const segment = id === 0 ? undefined : { id, length, highSeqno: summary.highSeqno };
      return { vbucket, listed, segment, share: log.shares.get(vbucket) };
    })
    .filter(({ segment, share }) => (segment ?? share) !== undefined);
  const totalBytes = Math.max(1, bytesOf(sources));
  const report = (share: number): void =>
    onProgress?.({ folder, doneBytes: Math.ceil(share * totalBytes), totalBytes });
  return { place, old, log, sources, report };
}

/** Gives the manifest that lists the new files, once all of them are durable. */
async function writeNewFiles(
  runtime: Runtime,
  { place, old, log, sources, report }: Plan,
): Promise<{ manifest: Manifest; damage: DamagedPlace[] }> {
  const { disk } = runtime;
  const catalog = log.catalog ?? old.catalog;
  // A dropped collection that the manifest still counts has yet to be made garbage of.
  const collectionIds = [
    ...[catalog, old.catalog].flatMap(({ scopes }) =>
      scopes.flatMap(({ collections }) => collections.map(({ id }) => id)),
    ),
    ...old.tallies.map(({ collectionId }) => collectionId),
    ...log.collectionIds,
  ];
  const segments = old.segments.map((listed): Segment => {
    const { highSeqno, maxDeletedRev } = listed.summary;
    return { ...listed, summary: { ...emptySummary(), highSeqno, maxDeletedRev } };
  });
  const tallies = new Tallies([]);
  const damage = [...log.harmless];
  const directory = join(place.folder, SEGMENTS_NAME);
  const totalBytes = bytesOf(sources);
  let id = unusedId(old);
  let hasGaps = false;
  let doneBytes = 0;

  await makeSubfolder(disk, directory);
  for (const vbuckets of stepsOf(sources)) {
    const converted = await runtime.runJob('convertSegments', {
      place,
      id,
      vbuckets,
      collectionIds,
    });
    vbuckets.forEach(({ vbucket }, index) => (segments[vbucket] = converted.segments[index]!));
    tallies.merge(converted.tallies, 1);
    damage.push(...converted.damage);
    hasGaps ||= converted.hasGaps;
    report(((1 - ORDERING_SHARE) * (doneBytes += bytesOf(vbuckets))) / totalBytes);
  }

  const runs: Run[] = [];
  // No order of keys is complete while a record's key is not known.
  let from: RebuildMark | undefined = hasGaps ? undefined : { vbucket: 0, offset: 0 };
  while (from !== undefined) {
    const job = { place, segments, collectionIds, from, id: ++id };
    const { run, next }: JobOutput<'rebuildRun'> = await runtime.runJob('rebuildRun', job);
    if (run !== undefined) runs.push(run);
    if (next !== undefined) report(1 - ORDERING_SHARE * (1 - next.vbucket / segments.length));
    from = next;
  }

  const generation = old.nextGeneration;
  const emptyLog = logFile(place, generation);
  await writeSyncedFile(disk, emptyLog.path, encodeFileHeader(emptyLog));
  await syncDirectory(disk, directory);
  await syncDirectory(disk, place.folder);
  // `closed` stays as it was, so a store that crashed goes on to start a new branch.
  const manifest = checkSaveable({
    ...old,
    sequence: old.sequence + 1,
    catalog,
    checkpointedCommit: log.lastCommit,
    durableCommit: log.lastCommit,
    logs: [{ generation, length: FILE_HEADER_BYTES }],
    nextGeneration: generation + 1,
    segments,
    tallies: tallies.list(),
    fileIdCeiling: id,
    hashSeed: place.hashSeed,
    runs,
    needsOrder: hasGaps,
  });
  return { manifest, damage };
}

function unusedId({ fileIdCeiling, segments }: Manifest): number {
  const used = new Set(segments.map(({ id }) => id));
  // Ids wrap round, and the runs take those that follow this one.
  let id = 1 + (fileIdCeiling < 2 ** 31 ? fileIdCeiling : FIRST_SEGMENT_ID);
  while (used.has(id)) id++;
  return id;
}

function* stepsOf(sources: readonly Source[]): Generator<Source[]> {
  let step: Source[] = [];
  for (const source of sources) {
    step.push(source);
    if (step.length < STEP_VBUCKETS_MAX && bytesOf(step) < STEP_BYTES) continue;
    yield step;
    step = [];
  }
  if (step.length > 0) yield step;
}

function bytesOf(sources: readonly Source[]): number {
  return sources.reduce((sum, { listed, share }) => sum + listed.length + (share?.bytes ?? 0), 0);
}
