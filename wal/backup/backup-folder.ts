/**
 * The folder that a backup is written to.
 *
 * Invariant: from before its first file until after its last sync, it holds a marker that makes
 * `open` refuse it. So whatever interrupts a backup, the rest cannot pass for a store.
 */
import { writeSpareCodebooks } from '../manifest/spare-codebooks.js';
import { join } from 'node:path';
import type { Manifest } from '../../format/manifest.js';
import { ForeignFolderError, IncompleteBackupError } from '../../format/storage-errors.js';
import type { Clock } from '../io/clock.js';
import { type Disk, removeFiles, syncDirectory, unless, writeSyncedFile } from '../io/disk.js';
import { holdsStore, makeFolder, makeSubfolder } from '../folder/folder.js';
import { type FolderLock, lockFolder } from '../folder/folder-lock.js';
import { writeManifest } from '../manifest/manifest-file.js';
import {
  CODEBOOKS_NAME,
  INCOMPLETE_BACKUP_NAME,
  WITNESS_NAME,
  LOG_NAME,
  MANIFEST_NAMES,
  SEGMENTS_FILE_NAME,
  SCRUB_NAME,
  SEGMENTS_NAME,
} from '../folder/store-files.js';

/** The folder in which a restore puts its copy, until it moves the files into place. */
export const RESTORE_COPY_NAME: string = 'restore.new';

const MARKER_TEXT: string = 'This backup is not finished, and settledb will not open it.\n';

/** Takes a folder that is missing, empty, or an unfinished backup. */
export async function claimBackupFolder(
  plainDisk: Disk,
  clock: Clock,
  folder: string,
  mode: number | undefined,
): Promise<FolderLock> {
  checkUsable(plainDisk, folder);
  await makeFolder(plainDisk, folder, mode);
  const lock = await lockFolder(plainDisk, clock, folder, { mode });
  const { disk } = lock;
  try {
    // Whoever had the lock until now may have filled the folder.
    checkUsable(disk, folder);
    await writeSyncedFile(disk, join(folder, INCOMPLETE_BACKUP_NAME), Buffer.from(MARKER_TEXT));
    await syncDirectory(disk, folder);
    await clearBackupFolder(disk, folder);
    await makeSubfolder(disk, join(folder, SEGMENTS_NAME));
    return lock;
  } catch (error) {
    lock.release();
    throw error;
  }
}

/** Removes what an unfinished backup has written, but for the marker. */
export async function clearBackupFolder(disk: Disk, folder: string): Promise<void> {
  const names = disk.list(folder);
  // Without the marker, the backup was finished after all.
  if (!names.includes(INCOMPLETE_BACKUP_NAME)) return;
  const segments = join(folder, SEGMENTS_NAME);
  await removeFiles(disk, [
    ...names
      .filter(
        (name) =>
          [...MANIFEST_NAMES, CODEBOOKS_NAME, SCRUB_NAME, WITNESS_NAME].includes(name) ||
          LOG_NAME.test(name),
      )
      .map((name) => join(folder, name)),
    ...(unless(['ENOENT'], () => disk.list(segments)) ?? [])
      .filter((name) => SEGMENTS_FILE_NAME.test(name))
      .map((name) => join(segments, name)),
  ]);
}

/** Turns the folder into a store. Every file that `manifest` lists is there and synced. */
export async function finishBackupFolder(
  disk: Disk,
  { folder, manifest }: { folder: string; manifest: Manifest },
): Promise<void> {
  await syncDirectory(disk, join(folder, SEGMENTS_NAME));
  await writeSpareCodebooks(disk, folder, manifest);
  await writeManifest(disk, folder, manifest);
  await disk.remove(join(folder, INCOMPLETE_BACKUP_NAME));
  await syncDirectory(disk, folder);
}

/** False for a folder that a backup may fill from scratch. It throws if the folder is neither. */
export function holdsFinishedStore(disk: Disk, folder: string): boolean {
  try {
    return holdsStore(disk, folder);
  } catch (error) {
    if (!(error instanceof IncompleteBackupError)) throw error;
    // Under the marker of a restore there may be part of the store that it replaces.
    if (!disk.list(folder).includes(RESTORE_COPY_NAME)) return false;
    throw new ForeignFolderError(`${folder} holds a restore that has not been finished`);
  }
}

function checkUsable(disk: Disk, folder: string): void {
  if (holdsFinishedStore(disk, folder))
    throw new ForeignFolderError(`${folder} is not empty: it already holds a store`);
}
