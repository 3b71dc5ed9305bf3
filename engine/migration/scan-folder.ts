/** Format 1 kept the order of keys in a folder of its own, which it could always make again. */
import { join } from 'node:path';
import { type Disk, removeFiles, syncDirectory, unless } from '../../wal/io/disk.js';

const FOLDER_NAME: string = 'scan';
const FILE_NAME: RegExp = /^\d+\.(?:mdb|mdb-lock|seal)$/;

/** Files that settledb did not make stay, and the folder with them. */
export async function removeScanFolder(disk: Disk, storeFolder: string): Promise<void> {
  const folder = join(storeFolder, FOLDER_NAME);
  const names = unless(['ENOENT', 'ENOTDIR'], () => disk.list(folder));
  if (names === undefined) return;
  const own = names.filter((name) => FILE_NAME.test(name)).map((name) => join(folder, name));
  await removeFiles(disk, own);
  await syncDirectory(disk, folder);
  // The folder may also be a link or a mount point.
  unless(['ENOTEMPTY', 'EEXIST', 'ENOTDIR', 'EBUSY'], () => disk.removeDirectory?.(folder));
}
