/**
 * A hot backup is a copy of a store's pinned files. Before the copy can be opened, every record in
 * it is checked and its garbage is taken out. It needs nothing of the store but the pin.
 */
import type { Manifest } from '../../../format/manifest.js';
import {
  type CorruptionError,
  StorageError,
  SyncFailedError,
} from '../../../format/storage-errors.js';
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
import type { Cancellation, ProgressOptions } from '../../../wal/tasks/cancellation.js';
import { Failpoint, reach } from '../../../wal/tasks/failpoints.js';
import { ownersRuntime, type Runtime } from '../../runtime/runtime.js';
import { withNewBranch } from '../history/branches.js';
import { runCancellable } from './cancellable.js';
import { checkCopy } from './check.js';
import { type PinnedFiles, pinnedManifest } from './pin.js';
import { purgeCopy } from './purge.js';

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

export interface BackupSource {
  folder: string;
  files: PinnedFiles;
  /** The file at this path will not be read again. */
  onCopied?(path: string): void;
  /** Hears of damage that the backup goes on past. */
  onDamage?(damage: CorruptionError): void;
}

/** Backs up the files that the owner of `sourceFolder` has pinned, which may be another process. */
export function copyPinned(
  runtime: Runtime,
  sourceFolder: string,
  files: PinnedFiles,
  targetFolder: string,
  options: BackupOptions,
): Promise<BackupResult> {
  return runCancellable(runtime.clock, options.signal, (cancellation) =>
    backUp(runtime, { folder: sourceFolder, files }, targetFolder, cancellation, options),
  );
}

export async function backUp(
  host: Runtime,
  source: BackupSource,
  folder: string,
  cancellation: Cancellation,
  { onProgress, mode }: BackupOptions,
): Promise<BackupResult> {
  cancellation.check();
  try {
    const lock = await claimBackupFolder(host.disk, host.clock, folder, mode);
    const runtime = ownersRuntime(host, lock);
    try {
      return await copyStore(runtime, source, folder, cancellation, onProgress);
    } catch (error) {
      // Only to give the room back: with its marker, the folder is refused either way.
      await runtime.runJob('clearBackupFolder', folder).catch(() => undefined);
      throw error;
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

async function copyStore(
  runtime: Runtime,
  source: BackupSource,
  folder: string,
  cancellation: Cancellation,
  onProgress: ProgressOptions['onProgress'],
): Promise<BackupResult> {
  const { lastCommits, hasLogGarbage } = source.files;
  const manifest = backupManifest(runtime, pinnedManifest(source.files));
  const place = { folder, storeId: manifest.storeId, hashSeed: manifest.hashSeed };
  const copies = copiesOf(manifest, { ...place, folder: source.folder }, place);
  const copy = { runtime, cancellation, place, manifest, lastCommits };
  const totalBytes = copies.reduce((sum, { length }) => sum + length, 0);
  let doneBytes = 0;
  onProgress?.({ doneBytes, totalBytes });
  await copyInSteps(copies, COPY_STEP_BYTES, async (pieces, bytes) => {
    cancellation.check();
    await reach(Failpoint.BackupStep, pieces);
    await runtime.runJob('copyPieces', pieces);
    for (const piece of pieces) if (piece.end === piece.length) source.onCopied?.(piece.source);
    doneBytes += bytes;
    onProgress?.({ doneBytes, totalBytes });
  });
  await checkCopy(copy, source.folder, (damage) => source.onDamage?.(damage));
  const purged = await purgeCopy(copy, hasLogGarbage);
  await runtime.runJob('finishBackupFolder', { folder, manifest: purged });
  return { copiedBytes: totalBytes };
}

/** It is not marked as closed, so each store that is restored from it starts a branch of its own. */
function backupManifest(runtime: Runtime, pinned: Manifest): Manifest {
  return {
    ...pinned,
    membership: { ...pinned.membership, copies: 1, fencedEpoch: 0 },
    // The store's witness may be left beside a restored backup, and must not be taken for the backup's.
    branches: withNewBranch(runtime, pinned.branches, pinned.durableCommit),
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
