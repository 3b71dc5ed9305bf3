/** A hot backup is made from a store's pinned files, and needs nothing else of the store. */
import { StorageError, SyncFailedError } from '../../../format/storage-errors.js';
import { claimBackupFolder, holdsFinishedStore } from '../../../wal/backup/backup-folder.js';
import { claimEarlierBackup } from '../../../wal/backup/earlier-backup.js';
import type { Cancellation, ProgressOptions } from '../../../wal/tasks/cancellation.js';
import { ownersRuntime, type Runtime } from '../../runtime/runtime.js';
import { runCancellable } from './cancellable.js';
import { copyStore } from './full.js';
import { updateBackup } from './incremental.js';
import { type PinnedFiles, pinnedManifest } from './pin.js';
import type { BackupSource } from './task.js';

export interface BackupOptions extends ProgressOptions {
  /** The permissions of the backup's files. Its folders' follow from them. Default 0o600. */
  mode?: number;
  /** Brings an earlier backup of this store up to date, and copies only what is new. Default false. */
  incremental?: boolean;
}

export interface BackupResult {
  /** What was taken from the store: its data files, or with `incremental` its new records and its runs. */
  copiedBytes: number;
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
  { onProgress, mode, incremental }: BackupOptions,
): Promise<BackupResult> {
  const { disk, clock } = host;
  cancellation.check();
  const pinned = pinnedManifest(source.files);
  try {
    const earlier =
      incremental === true && holdsFinishedStore(disk, folder)
        ? await claimEarlierBackup(disk, clock, { folder, storeId: pinned.storeId }, mode)
        : undefined;
    const lock = earlier?.lock ?? (await claimBackupFolder(disk, clock, folder, mode));
    const runtime = ownersRuntime(host, lock);
    const task = { runtime, source, pinned, folder, cancellation, onProgress };
    try {
      return {
        copiedBytes: await (earlier ? updateBackup(task, earlier.copies) : copyStore(task)),
      };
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
