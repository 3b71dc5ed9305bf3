/** The folder of a finished backup that is to be brought up to date. */
import { join } from 'node:path';
import { FILE_HEADER_BYTES, hasFileHeader, saltOf } from '../../format/file-header.js';
import { type Manifest, OlderFormatError, type ValueFile } from '../../format/manifest.js';
import { ForeignFolderError } from '../../format/storage-errors.js';
import { ValueMap, valueMapBytes } from '../../format/value-map.js';
import { strayFiles } from '../folder/folder.js';
import { type FolderLock, lockFolder, whileUnowned } from '../folder/folder-lock.js';
import {
  SEGMENTS_NAME,
  segmentFile,
  type StorePlace,
  valueFile,
  WITNESS_NAME,
} from '../folder/store-files.js';
import type { Clock } from '../io/clock.js';
import {
  type Disk,
  readFully,
  removeFiles,
  rewritableSyncFailure,
  syncDirectory,
  unless,
  withFile,
} from '../io/disk.js';
import { type ManifestCopies, readManifest } from '../manifest/manifest-file.js';

export interface EarlierBackup {
  lock: FolderLock;
  copies: ManifestCopies;
}

/** Takes a folder that holds a store, if that is an unchanged backup of the store with `storeId`. */
export async function claimEarlierBackup(
  disk: Disk,
  clock: Clock,
  place: StorePlace,
  mode: number | undefined,
): Promise<EarlierBackup> {
  // Taking the lock writes to the folder, and one that is refused must stay as it is.
  await whileUnowned(disk, place.folder, () => readEarlier(disk, place));
  const lock = await lockFolder(disk, clock, place.folder, { mode });
  try {
    return { lock, copies: await readEarlier(lock.disk, place) };
  } catch (error) {
    lock.release();
    throw error;
  }
}

async function readEarlier(disk: Disk, { folder, storeId }: StorePlace): Promise<ManifestCopies> {
  const refusal = (what: string): ForeignFolderError =>
    new ForeignFolderError(`${folder} holds ${what}: back up to a new folder`);
  const copies = await readManifest(disk, folder).catch((error: unknown) => {
    throw error instanceof OlderFormatError ? refusal('a store or a backup of format 1') : error;
  });
  const { backup, closed, durableCommit, branches } = copies.manifest;
  if (!backup) throw refusal('a store that is not a backup');
  if (copies.manifest.storeId !== storeId) throw refusal('a backup of another store');
  if (durableCommit !== backup.commit) throw refusal('a backup that has been written to since');
  // Whoever opens it for writing starts a branch, and only a clean close says where that one ended.
  if (!closed && branches.at(-1)?.id !== backup.branch)
    throw refusal('a backup that was opened and not closed, so it may have been written to');
  return copies;
}

/** Removes all that `manifest` does not list, for good. Both copies of the manifest must hold it. */
export async function tidyBackup(
  disk: Disk,
  { folder, manifest }: { folder: string; manifest: Manifest },
): Promise<void> {
  const place = { folder, storeId: manifest.storeId };
  await removeFiles(disk, [...strayFiles(disk, folder, manifest), join(folder, WITNESS_NAME)]);
  for (const [vbucket, { id, length }] of manifest.segments.entries()) {
    const { path } = segmentFile(place, vbucket, id);
    if (id === 0 || disk.status(path) === undefined) continue;
    await withFile(disk, path, 'write', async (fd) => {
      if (disk.size(fd) <= length) return;
      disk.truncate(fd, length);
      await disk.sync(fd).catch((cause) => Promise.reject(rewritableSyncFailure(path, cause)));
    });
  }
  await syncDirectory(disk, join(folder, SEGMENTS_NAME));
  await syncDirectory(disk, folder);
}

/** Those that have their length, their header and both of their maps. The values are not read. */
export async function soundValueFiles(
  disk: Disk,
  { place, valueFiles }: { place: StorePlace; valueFiles: ValueFile[] },
): Promise<ValueFile[]> {
  return valueFiles.filter((listed) =>
    unless(['ENOENT', 'EIO'], () => isSound(disk, place, listed)),
  );
}

function isSound(disk: Disk, place: StorePlace, listed: ValueFile): boolean {
  const file = valueFile(place, listed);
  const fd = disk.open(file.path, 'read');
  const read = (position: number, length: number): Buffer => {
    const bytes = Buffer.alloc(length);
    readFully(disk, fd, bytes, 0, length, position);
    return bytes;
  };
  try {
    const mapBytes = valueMapBytes(listed.count);
    const maps = listed.id === 0 ? [] : [FILE_HEADER_BYTES, listed.length - mapBytes];
    return (
      disk.size(fd) >= listed.length &&
      hasFileHeader(read(0, FILE_HEADER_BYTES), file) &&
      maps.every((at) => ValueMap.decode(read(at, mapBytes), saltOf(file)) !== undefined)
    );
  } finally {
    disk.close(fd);
  }
}
