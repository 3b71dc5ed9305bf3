/**
 * The folder of a cluster's backup: a backup of each shard, and a description of the whole.
 *
 * Invariant: the description gets its name last, once every shard is synced. Until then the same file
 * marks the folder as unfinished, so nothing that interrupts a backup leaves one that looks whole.
 */
import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Catalog } from '../../../format/manifest.js';
import {
  CorruptionError,
  ForeignFolderError,
  IncompleteBackupError,
} from '../../../format/storage-errors.js';
import { holdsStore, makeFolder } from '../../../wal/folder/folder.js';
import { type FolderLock, lockFolder } from '../../../wal/folder/folder-lock.js';
import { systemClock } from '../../../wal/io/clock.js';
import { syncDirectory, unless, writeSyncedFile } from '../../../wal/io/disk.js';
import { nodeDisk } from '../../../wal/io/node-disk.js';
import { readAnyManifest } from '../../migration/format-1/manifest.js';
import { shardPath } from '../node-folder.js';
import { checkFormat, SHARDS } from '../registry.js';
import type { ClusterSettings } from '../view.js';

const DESCRIPTION_NAME: string = 'cluster-backup.json';
const UNFINISHED_NAME: string = 'cluster-backup.unfinished';
const INCOMING_NAME: string = 'incoming';

export interface Description {
  cluster: string;
  /** Unix milliseconds. */
  startedAt: number;
  settings: ClusterSettings;
  /** At least as new as that of every shard. */
  catalog: Catalog;
  /** For each shard, the branch that its backup ends on, which no other backup or store has. */
  branches: number[];
}

export class BackupFolder {
  readonly path: string;
  /** Where a shard's files wait to be checked. */
  readonly incoming: string;
  readonly unlock = (): void => this.#lock.release();
  readonly #lock: FolderLock;

  /** Takes a folder that is missing, empty, or an unfinished backup of a cluster. */
  static async claim(path: string, mode: number | undefined): Promise<BackupFolder> {
    checkUsable(path);
    await makeFolder(nodeDisk, path, mode);
    const lock = await lockFolder(nodeDisk, systemClock, path, { mode });
    try {
      // Whoever had the lock until now may have filled the folder.
      checkUsable(path);
      await writeSyncedFile(lock.disk, join(path, UNFINISHED_NAME), Buffer.alloc(0));
      await syncDirectory(lock.disk, path);
      const folder = new BackupFolder(path, lock);
      await folder.clear();
      return folder;
    } catch (error) {
      lock.release();
      throw error;
    }
  }

  private constructor(path: string, lock: FolderLock) {
    this.path = path;
    this.incoming = join(path, INCOMING_NAME);
    this.#lock = lock;
  }

  clearIncoming(): Promise<void> {
    return this.#remove(this.incoming);
  }

  /** Removes all but the mark of an unfinished backup. */
  async clear(): Promise<void> {
    await this.clearIncoming();
    for (let shard = 0; shard < SHARDS; shard++) await this.#remove(shardPath(this.path, shard));
  }

  async finish(whole: Omit<Description, 'branches'>): Promise<void> {
    const { disk } = this.#lock;
    const branches: number[] = [];
    for (let shard = 0; shard < whole.settings.shards; shard++)
      branches.push(await lastBranchOf(shardPath(this.path, shard)));
    const description: Description = { ...whole, branches };
    const text = JSON.stringify({ ...description, sha256: digestOf(description) });
    await writeSyncedFile(disk, join(this.path, UNFINISHED_NAME), Buffer.from(`${text}\n`));
    await disk.rename(join(this.path, UNFINISHED_NAME), join(this.path, DESCRIPTION_NAME));
    await syncDirectory(disk, this.path);
  }

  async #remove(path: string): Promise<void> {
    this.#lock.check();
    await rm(path, { recursive: true, force: true });
  }
}

/** Throws unless the backup was finished, and each shard's folder is the one that it wrote. */
export async function readWholeBackup(path: string): Promise<Description> {
  const description = readDescription(path);
  for (const [shard, branch] of description.branches.entries()) {
    const folder = shardPath(path, shard);
    if (!holdsStore(nodeDisk, folder))
      throw new IncompleteBackupError(`${folder} is missing, so the backup is not whole`);
    if ((await lastBranchOf(folder)) === branch) continue;
    throw new IncompleteBackupError(
      `${folder} comes from another backup, or has been opened for writing since this one`,
    );
  }
  return description;
}

function readDescription(path: string): Description {
  const file = join(path, DESCRIPTION_NAME);
  const text = unless(['ENOENT', 'ENOTDIR'], () => readFileSync(file, 'utf8'));
  if (text === undefined) {
    throw existsSync(join(path, UNFINISHED_NAME))
      ? new IncompleteBackupError(`${path} holds a backup that was not finished: take it again`)
      : new ForeignFolderError(`${path} is not a cluster's backup: it has no ${DESCRIPTION_NAME}`);
  }
  let stored: Description & { sha256: string };
  try {
    stored = { ...JSON.parse(text) };
  } catch {
    throw new CorruptionError(file, 0, 'it is not JSON');
  }
  const { sha256, ...description } = stored;
  if (sha256 !== digestOf(description)) throw new CorruptionError(file, 0, 'bad checksum');
  checkFormat(file, description.settings.format);
  return description;
}

function digestOf(description: Description): string {
  return createHash('sha256').update(JSON.stringify(description)).digest('hex');
}

async function lastBranchOf(store: string): Promise<number> {
  return (await readAnyManifest(nodeDisk, store)).manifest.branches.at(-1)?.id ?? 0;
}

function checkUsable(path: string): void {
  if (existsSync(join(path, DESCRIPTION_NAME)))
    throw new ForeignFolderError(`${path} already holds a backup: give a new or empty folder`);
  if (!existsSync(join(path, UNFINISHED_NAME)) && holdsStore(nodeDisk, path))
    throw new ForeignFolderError(`${path} holds a store: give a new or empty folder`);
}
