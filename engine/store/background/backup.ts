/**
 * A hot backup is a copy of the files as they stood at one synced point of the log. Those files are
 * only ever appended to, so it is enough to note their lengths and keep them from being removed.
 * Before the copy can be opened, every record in it is checked and its garbage is taken out.
 */
import type { Manifest } from '../../../format/manifest.js';
import { DiskFullError, StorageError, SyncFailedError } from '../../../format/storage-errors.js';
import { claimBackupFolder } from '../../../wal/backup-folder.js';
import { COPY_STEP_BYTES, copyInSteps, type FileCopy } from '../../../wal/io/file-copy.js';
import { wholeFile } from '../../../wal/io/runs.js';
import {
  indexFile,
  logFile,
  runFile,
  segmentFile,
  valueFile,
  type StoreFile,
  type StorePlace,
} from '../../../wal/folder/store-files.js';
import type { SpaceAccounts } from '../../../compaction/space.js';
import { checkCopy } from './backup-check.js';
import { purgeCopy } from './backup-purge.js';
import type { Cancellation, ProgressOptions } from '../../../wal/tasks/cancellation.js';
import { ownersRuntime, type Runtime } from '../../runtime/runtime.js';
import type { LogFiles } from '../../../wal/log-files.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { Failpoint, reach } from '../../../wal/tasks/failpoints.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import { withNewBranch } from '../history/branches.js';
import type { WritePath } from '../write/write-path.js';

export interface BackupDeps {
  runtime: Runtime;
  health: Health;
  versions: Versions;
  logFiles: LogFiles;
  catalog: LiveCatalog;
  space: SpaceAccounts;
  path: WritePath;
}

export interface BackupOptions extends ProgressOptions {
  /** The permissions of the backup's files. Its folders' follow from them. Default 0o600. */
  mode?: number;
  /** Brings an earlier backup of this store up to date, and copies only what is new. Default false. */
  incremental?: boolean;
}

export interface BackupResult {
  /** Of the data files. */
  copiedBytes: number;
}

export async function backUp(
  deps: BackupDeps,
  folder: string,
  cancellation: Cancellation,
  { onProgress, mode }: BackupOptions,
): Promise<BackupResult> {
  const { disk, clock } = deps.runtime;
  await syncLog(deps);
  cancellation.check();
  try {
    const lock = await claimBackupFolder(disk, clock, folder, mode);
    const runtime = ownersRuntime(deps.runtime, lock);
    try {
      return await copyStore(deps, runtime, folder, cancellation, onProgress);
    } catch (error) {
      // Only to give the room back: with its marker, the folder is refused either way.
      await runtime.runJob('clearBackupFolder', folder).catch(() => undefined);
      throw deps.health.noteIfDamage(error);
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

async function syncLog({ path }: BackupDeps): Promise<void> {
  try {
    await path.persisted();
  } catch (error) {
    // A crashed store on a full disk takes no writes, and its log can be copied as it was read.
    if (!(error instanceof DiskFullError) || path.hasBegun) throw error;
  }
}

async function copyStore(
  deps: BackupDeps,
  runtime: Runtime,
  folder: string,
  cancellation: Cancellation,
  onProgress: ProgressOptions['onProgress'],
): Promise<BackupResult> {
  const { versions, logFiles, health } = deps;
  const pin = versions.pin();
  try {
    const manifest = snapshot(deps);
    const target = { ...versions.place, folder };
    const copies = copiesOf(manifest, versions.place, target);
    const lastCommits = logFiles.generations.map(({ lastCommit }) =>
      Math.min(lastCommit, manifest.durableCommit),
    );
    const copy = { runtime, cancellation, place: target, manifest, lastCommits };
    const { logGarbage, droppedCollections, loggedVbuckets } = deps.space.measure();
    const totalBytes = copies.reduce((sum, { length }) => sum + length, 0);
    let doneBytes = 0;
    onProgress?.({ doneBytes, totalBytes });
    await copyInSteps(copies, COPY_STEP_BYTES, async (pieces, bytes) => {
      cancellation.check();
      await reach(Failpoint.BackupStep, pieces);
      await runtime.runJob('copyPieces', pieces);
      for (const { source, end, length } of pieces) if (end === length) pin.release(source);
      doneBytes += bytes;
      onProgress?.({ doneBytes, totalBytes });
    });
    await checkCopy(copy, health, versions.place.folder);
    const purged = await purgeCopy(copy, loggedVbuckets > 0 && logGarbage + droppedCollections > 0);
    await runtime.runJob('finishBackupFolder', { folder, manifest: purged });
    return { copiedBytes: totalBytes };
  } finally {
    pin.release();
  }
}

/** The manifest of a store that crashed with all of its log synced, up to the present durable point. */
function snapshot({
  runtime,
  versions,
  logFiles: { generations },
  catalog,
  path,
}: BackupDeps): Manifest {
  const stored = versions.current;
  const end = path.hasBegun ? path.flusher.durablePosition : Infinity;
  const durableCommit = path.hasBegun
    ? path.flusher.durableCommit
    : (generations.at(-1)?.lastCommit ?? stored.checkpointedCommit);
  return {
    ...stored,
    // So each store that is restored from it starts a branch of history of its own.
    closed: false,
    membership: { ...stored.membership, copies: 1, fencedEpoch: 0 },
    catalog: catalog.current,
    durableCommit,
    // The store's witness may be left beside a restored backup, and must not be taken for the backup's.
    branches: withNewBranch(runtime, stored.branches, durableCommit),
    logs: generations
      .filter(({ start }) => start <= end)
      .map((generation) => ({
        generation: generation.file.fileId,
        length: generation.offsetOf(Math.min(end, generation.end)),
      })),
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
    ...manifest.runs.map(({ id, length }) => ({
      ...copyOf((place) => runFile(place, id), length),
      isDerived: true,
    })),
    ...manifest.valueFiles.map((listed) =>
      copyOf((place) => valueFile(place, listed), listed.length),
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
