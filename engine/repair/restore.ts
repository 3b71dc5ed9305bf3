/** Puts a copy of a backup in the place of a store, once every record of the backup has been checked. */
import { dirname, join } from 'node:path';
import { encodeManifest, type LogEntry } from '../../format/manifest.js';
import { StorageError } from '../../format/storage-errors.js';
import { copiesOf } from '../../wal/backup/store-copy.js';
import { makeFolder } from '../../wal/folder/folder.js';
import { lockFolder, whileUnowned } from '../../wal/folder/folder-lock.js';
import { logFile, MANIFEST_NAMES, SEGMENTS_NAME } from '../../wal/folder/store-files.js';
import {
  type Disk,
  type FileAccess,
  type FileStatus,
  syncDirectory,
  typedError,
  withFile,
  writeSyncedFile,
} from '../../wal/io/disk.js';
import { accessFor } from '../../wal/io/file-access.js';
import { COPY_STEP_BYTES, copyInSteps, copyPieces } from '../../wal/io/file-copy.js';
import { writeSpareCodebooks } from '../../wal/manifest/spare-codebooks.js';
import type { ProgressOptions } from '../../wal/tasks/cancellation.js';
import { readAnyManifest } from '../migration/format-1/manifest.js';
import type { Runtime } from '../runtime/runtime.js';
import type { FindingListener, Totals } from './findings.js';
import { overriddenDisk } from './overridden-disk.js';
import { checkRestorable, RestoreFolder } from './restore-folder.js';
import { checkIsStore } from './survey.js';
import { withExamination } from './verify.js';

const ROOT_UID: number = 0;

export interface RestoreOptions extends ProgressOptions {
  /** Of the new files. By default they are like those that they replace. */
  mode?: number;
  onFinding?: FindingListener;
}

export interface Restored {
  copiedBytes: number;
  /** The folder that now has the store which was replaced, if there was one. */
  replaced: string | undefined;
}

/** Nothing is `restored` from a backup with any damage. `folder` must not be the backup or lie in it. */
export async function restoreBackup(
  { disk, clock }: Pick<Runtime, 'disk' | 'clock'>,
  backup: string,
  folder: string,
  options: RestoreOptions,
): Promise<{ totals: Totals; restored: Restored | undefined }> {
  const { signal, onFinding = () => undefined } = options;
  try {
    checkIsStore(disk, backup);
    checkRestorable(disk, folder);
    // Checking the backup may take long, so a folder in use is refused before that too.
    if (disk.status(folder) !== undefined) await whileUnowned(disk, folder, async () => undefined);
  } catch (error) {
    throw typedError(error);
  }
  const reading = overriddenDisk(disk, {
    open(path, mode) {
      signal?.throwIfAborted();
      return disk.open(path, mode);
    },
  });
  let restored: Restored | undefined;
  const totals = await withExamination(reading, backup, onFinding, async (examination) => {
    const found = await examination.run();
    const isSound = found.damage + found.doubtful + found.lost === 0 && found.isComplete;
    if (isSound) restored = await replaceStore({ disk, clock }, backup, folder, options);
    return found;
  });
  return { totals, restored };
}

async function replaceStore(
  { disk: plain, clock }: Pick<Runtime, 'disk' | 'clock'>,
  backup: string,
  folder: string,
  options: RestoreOptions,
): Promise<Restored> {
  const access = accessIn(plain, folder, backup, options.mode);
  const disk = overriddenDisk(plain, {
    open: (path, mode) => plain.open(path, mode, access),
    makeDirectory: (path) => plain.makeDirectory(path, access),
    tryLockFile: (path, kind) => plain.tryLockFile(path, kind, access),
  });
  await makeFolder(disk, folder);
  // The lock's own disk would take the new manifest for somebody else's.
  const lock = await lockFolder(disk, clock, folder);
  const target = new RestoreFolder(disk, folder);
  try {
    checkRestorable(disk, folder);
    await target.prepare();
    const copiedBytes = await copyBackup(disk, backup, target.copy, options);
    options.signal?.throwIfAborted();
    lock.check();
    return { copiedBytes, replaced: await target.swap(clock.now()) };
  } catch (error) {
    if (lock.loss !== undefined) throw error;
    // Only to give the room back: another run makes a new copy either way.
    await target.clear().catch(() => undefined);
    if (!target.isUnfinished) throw error;
    const { message } = error as Error;
    throw new StorageError(
      `${message}; ${folder} will not open until the restore has been run again`,
      { cause: error },
    );
  } finally {
    lock.release();
  }
}

/** Whoever runs the restore, the files must be for the user who is going to open them. */
function accessIn(
  disk: Disk,
  folder: string,
  backup: string,
  mode: number | undefined,
): FileAccess {
  const manifestIn = (store: string): FileStatus | undefined =>
    MANIFEST_NAMES.map((name) => disk.status(join(store, name))).find(Boolean);
  const replaced = manifestIn(folder);
  if (replaced !== undefined) return accessFor(mode, replaced);
  let nearest = folder;
  while (disk.status(nearest) === undefined) nearest = dirname(nearest);
  // A folder that root has made for a service says nothing of that service's user.
  const owner = [disk.status(nearest), manifestIn(backup)].find(
    (status) => status?.uid !== ROOT_UID,
  );
  return { ...accessFor(mode), owner: accessFor(mode, owner).owner };
}

/** Gives the number of bytes copied, once they and their names are durable. */
async function copyBackup(
  disk: Disk,
  backup: string,
  target: string,
  { signal, onProgress }: ProgressOptions,
): Promise<number> {
  const { manifest, oldBytes } = await readAnyManifest(disk, backup);
  const logs: LogEntry[] = [];
  for (const { generation, length } of manifest.logs) {
    const { path } = logFile({ folder: backup, storeId: manifest.storeId }, generation);
    const size = await withFile(disk, path, 'read', async (fd) => disk.size(fd));
    logs.push({ generation, length: length || size });
  }
  const copies = copiesOf({ ...manifest, logs }, backup, target);
  const totalBytes = copies.reduce((sum, { length }) => sum + length, 0);
  let doneBytes = 0;
  onProgress?.({ doneBytes, totalBytes });
  await copyInSteps(copies, COPY_STEP_BYTES, async (pieces, bytes) => {
    signal?.throwIfAborted();
    await copyPieces(disk, pieces);
    doneBytes += bytes;
    onProgress?.({ doneBytes, totalBytes });
  });
  await writeSpareCodebooks(disk, target, manifest);
  // Without its mark, no incremental backup can take the restored store for a backup.
  const bytes = oldBytes ?? encodeManifest({ ...manifest, backup: null });
  for (const name of MANIFEST_NAMES) await writeSyncedFile(disk, join(target, name), bytes);
  await syncDirectory(disk, join(target, SEGMENTS_NAME));
  await syncDirectory(disk, target);
  return totalBytes;
}
