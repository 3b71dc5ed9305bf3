/**
 * A hot backup is a copy of the files as they stood at one synced point of the log. Those files are
 * only ever appended to, so it is enough to note their lengths and keep them from being removed.
 * Every record is checked in the copy before that can be opened.
 */
import type { Manifest } from '../../format/manifest.js';
import { DiskFullError, StorageError, SyncFailedError } from '../../format/storage-errors.js';
import { claimBackupFolder } from '../../wal/backup-folder.js';
import { type FileCopy, stepsOf } from '../../wal/file-copy.js';
import { wholeFile } from '../../wal/runs.js';
import {
  indexFile,
  logFile,
  segmentFile,
  type StoreFile,
  type StorePlace,
} from '../../wal/store-files.js';
import { BackupCheck } from './backup-check.js';
import type { Errand, ErrandOptions } from './errand.js';
import { ownersRuntime, type Runtime } from './runtime.js';
import type { StoreParts } from './store-parts.js';

/** Checkpoints get the worker between steps. */
const STEP_BYTES: number = 16 * 1024 * 1024;
const FILE_COST_BYTES: number = 128 * 1024;

export interface BackupOptions extends ErrandOptions {
  /** The permissions of the backup's files. Its folders' follow from them. Default 0o600. */
  mode?: number;
}

export interface BackupResult {
  /** Of the data files. */
  copiedBytes: number;
}

export async function backUp(
  parts: StoreParts,
  folder: string,
  errand: Errand,
  { onProgress, mode }: BackupOptions,
): Promise<BackupResult> {
  const { disk, clock } = parts.state.runtime;
  await syncLog(parts);
  errand.check();
  try {
    const lock = await claimBackupFolder(disk, clock, folder, mode);
    const runtime = ownersRuntime(parts.state.runtime, lock);
    try {
      return await copyStore(parts, runtime, folder, errand, onProgress);
    } catch (error) {
      // Only to give the room back: with its marker, the folder is refused either way.
      await runtime.runJob('clearBackupFolder', folder).catch(() => undefined);
      throw parts.state.health.noteIfDamage(error);
    } finally {
      lock.release();
    }
  } catch (error) {
    if (!(error instanceof SyncFailedError)) throw error;
    // It was the backup's disk that failed, and the store goes on.
    const { cause } = error;
    throw new StorageError(`could not sync the backup in ${folder}: ${(cause as Error).message}`, {
      cause,
    });
  }
}

async function syncLog({ path }: StoreParts): Promise<void> {
  try {
    await path.persisted();
  } catch (error) {
    // A crashed store on a full disk takes no writes, and its log can be copied as it was read.
    if (!(error instanceof DiskFullError) || path.hasBegun) throw error;
  }
}

async function copyStore(
  parts: StoreParts,
  runtime: Runtime,
  folder: string,
  errand: Errand,
  onProgress: ErrandOptions['onProgress'],
): Promise<BackupResult> {
  const { place, pins } = parts.state;
  const manifest = snapshot(parts);
  const target = { ...place, folder };
  const copies = copiesOf(manifest, place, target);
  const check = new BackupCheck(parts.state, manifest, target);
  const pinned = new Set(copies.map(({ source }) => source));
  for (const path of pinned) pins.pin(path);
  try {
    const totalBytes = copies.reduce((sum, { length }) => sum + length, 0);
    let doneBytes = 0;
    onProgress?.({ doneBytes, totalBytes });
    for (const pieces of stepsOf(copies, STEP_BYTES, FILE_COST_BYTES)) {
      errand.check();
      await runtime.runJob('copyPieces', pieces);
      await check.copied(pieces);
      for (const { source, start, end, length } of pieces) {
        doneBytes += end - start;
        if (end === length && pinned.delete(source)) pins.unpin(source);
      }
      onProgress?.({ doneBytes, totalBytes });
    }
    await check.finish(errand);
    errand.check();
    await runtime.runJob('finishBackupFolder', { folder, manifest });
    return { copiedBytes: totalBytes };
  } finally {
    for (const path of pinned) pins.unpin(path);
  }
}

/** The manifest of a store that crashed with all of its log synced, up to the present durable point. */
function snapshot({ state, path }: StoreParts): Manifest {
  const { generations } = state.logFiles;
  const stored = state.manifest.state;
  const end = path.hasBegun ? path.flusher.durablePosition : Infinity;
  return {
    ...stored,
    // So each store that is restored from it starts a branch of history of its own.
    closed: false,
    membership: { ...stored.membership, copies: 1, fencedEpoch: 0 },
    catalog: state.catalog.current,
    durableCommit: path.hasBegun
      ? path.flusher.durableCommit
      : (generations.at(-1)?.lastCommit ?? stored.checkpointedCommit),
    logs: generations
      .filter(({ start }) => start <= end)
      .map((generation) => ({
        generation: generation.file.fileId,
        length: generation.offsetOf(Math.min(end, generation.end)),
      })),
    segments: stored.segments.map((segment) => ({ ...segment })),
    failoverLogs: stored.failoverLogs.map((log) => ({ ...log })),
  };
}

/** The log comes first, since a checkpoint will soon want to remove it. */
function copiesOf(manifest: Manifest, from: StorePlace, to: StorePlace): FileCopy[] {
  const copyOf = (fileIn: (place: StorePlace) => StoreFile, length: number): FileCopy => ({
    source: fileIn(from).path,
    target: fileIn(to).path,
    runs: wholeFile(length),
    length,
  });
  return [
    ...manifest.logs.map(({ generation, length }) =>
      copyOf((place) => logFile(place, generation), length),
    ),
    ...manifest.segments.flatMap(({ id, length, indexLength }, vbucket) =>
      id === 0
        ? []
        : [
            copyOf((place) => segmentFile(place, vbucket, id), length),
            { ...copyOf((place) => indexFile(place, vbucket, id), indexLength), isDerived: true },
          ],
    ),
  ];
}
