/**
 * The folder that a backup is restored to. Everything happens inside it, so it may be a mount point
 * or a link, its lock is held throughout, and it is never missing or empty, which `open` would take
 * for a place to create a store.
 *
 * Invariant: from before the first old file moves until the last new one is in place, the folder
 * holds a marker that makes `open` refuse it. Under that marker, the store's files in the folder
 * are the old store's while `restore.old` exists, and otherwise only part of a copy.
 */
import { dirname, join } from 'node:path';
import { BucketNotFoundError } from '../../format/errors.js';
import { ForeignFolderError, IncompleteBackupError } from '../../format/storage-errors.js';
import { RESTORE_COPY_NAME } from '../../wal/backup/backup-folder.js';
import { makeSubfolder } from '../../wal/folder/folder.js';
import {
  CODEBOOKS_NAME,
  INCOMPLETE_BACKUP_NAME,
  LOG_NAME,
  MANIFEST_NAMES,
  SEGMENTS_NAME,
  TEMPORARY_SUFFIX,
  SCRUB_NAME,
  WITNESS_NAME,
} from '../../wal/folder/store-files.js';
import {
  type Disk,
  readFile,
  removeFiles,
  syncDirectory,
  unless,
  writeSyncedFile,
} from '../../wal/io/disk.js';
import { SET_ASIDE_NAME } from '../store/index.js';
import { checkIsStore } from './survey.js';

const OLD_NAME: string = 'restore.old';
const KEPT_NAME: RegExp = /replaced-[\dT]+Z(?:-\d+)?/;
const NODE_IDENTITY_NAME: string = 'node.json';
const STORE_NAMES: readonly string[] = [
  ...[...MANIFEST_NAMES, CODEBOOKS_NAME].flatMap((name) => [name, name + TEMPORARY_SUFFIX]),
  SCRUB_NAME,
  WITNESS_NAME,
  SEGMENTS_NAME,
  SET_ASIDE_NAME,
];

/** All that a restore may move or remove in the folder, apart from the logs. */
export const WORKING_NAMES: readonly string[] = [...STORE_NAMES, RESTORE_COPY_NAME, OLD_NAME];

/** Throws unless the folder is missing or empty, or holds a store, however damaged, or an unfinished restore. */
export function checkRestorable(disk: Disk, folder: string): void {
  const names = unless(['ENOENT', 'ENOTDIR'], () => disk.list(folder)) ?? [];
  const isShard =
    /shard-\d+$/.test(folder) &&
    disk.status(join(dirname(folder), NODE_IDENTITY_NAME)) !== undefined;
  if (isShard || names.includes(NODE_IDENTITY_NAME))
    throw new ForeignFolderError(
      `${folder} belongs to a cluster's node, which gets its data from the other nodes or from a copy of its whole folder`,
    );
  const segments = disk.status(join(folder, SEGMENTS_NAME));
  if (segments !== undefined && segments.device !== disk.status(folder)!.device)
    throw new ForeignFolderError(
      `${folder} has its segments on another file system, so they cannot be moved aside: restore to a new folder`,
    );
  const isOwn = (name: string): boolean => name === RESTORE_COPY_NAME || name === OLD_NAME;
  if (names.some(isOwn)) return;
  try {
    checkIsStore(disk, folder);
  } catch (error) {
    if (error instanceof IncompleteBackupError)
      throw new ForeignFolderError(
        `${folder} holds an unfinished backup or salvage: empty it, or restore to another folder`,
      );
    if (!(error instanceof BucketNotFoundError)) throw error;
  }
}

/** The caller holds the folder's lock. */
export class RestoreFolder {
  /** Where the caller puts the new store. */
  readonly copy: string;
  readonly #disk: Disk;
  readonly #folder: string;
  readonly #old: string;
  readonly #marker: string;
  readonly #draft: string;

  constructor(disk: Disk, folder: string) {
    this.#disk = disk;
    this.#folder = folder;
    this.#old = join(folder, OLD_NAME);
    this.#marker = join(folder, INCOMPLETE_BACKUP_NAME);
    this.copy = join(folder, RESTORE_COPY_NAME);
    this.#draft = join(this.copy, INCOMPLETE_BACKUP_NAME);
  }

  /** `open` refuses the folder until a restore has been finished. */
  get isUnfinished(): boolean {
    return this.#has(this.#marker);
  }

  /** Makes an empty `copy`. A store in the folder still opens afterwards. */
  async prepare(): Promise<void> {
    await makeSubfolder(this.#disk, this.copy);
    if (!this.isUnfinished && this.#storeNames(this.#folder).length === 0)
      await this.#mark(undefined);
    await this.#removeStore(this.copy);
    await makeSubfolder(this.#disk, join(this.copy, SEGMENTS_NAME));
  }

  /** Removes what is left of the copy. Without the marker, that is all that a restore has added. */
  async clear(): Promise<void> {
    const disk = this.#disk;
    await this.#removeStore(this.copy);
    await removeFiles(disk, [this.#draft]);
    if (this.isUnfinished) return;
    for (const path of [this.copy, this.#old]) if (this.#has(path)) disk.removeDirectory?.(path);
  }

  /** Puts the copy in the store's place. Gives the folder that has the old store, if there was one. */
  async swap(nowMs: number): Promise<string | undefined> {
    const disk = this.#disk;
    const folder = this.#folder;
    if (!this.isUnfinished) await makeSubfolder(disk, this.#old);
    let keptName = KEPT_NAME.exec(`${await readFile(disk, this.#marker)}`)?.[0];
    if (this.#has(this.#old)) {
      keptName = this.#unusedName(nowMs);
      await this.#mark(keptName);
      await this.#moveStore(folder, this.#old);
      await disk.rename(this.#old, join(folder, keptName));
      await syncDirectory(disk, folder);
    }
    await this.#removeStore(folder);
    await this.#moveStore(this.copy, folder);
    await disk.remove(this.#marker);
    await syncDirectory(disk, folder);
    await this.clear();
    return keptName && join(folder, keptName);
  }

  async #mark(keptName: string | undefined): Promise<void> {
    const kept = keptName === undefined ? '' : `The store that was here is kept in ${keptName}.\n`;
    const text = `This restore is not finished, and settledb will not open it. Run "settledb restore" again.\n${kept}`;
    // A disk that is too full for the text must not be left with the marker.
    await writeSyncedFile(this.#disk, this.#draft, Buffer.from(text));
    await this.#disk.rename(this.#draft, this.#marker);
    await syncDirectory(this.#disk, this.#folder);
  }

  #unusedName(nowMs: number): string {
    const dated = `replaced-${new Date(nowMs).toISOString().replace(/[-:]|\.\d+/g, '')}`;
    let name = dated;
    for (let number = 2; this.#has(join(this.#folder, name)); number++) name = `${dated}-${number}`;
    return name;
  }

  async #moveStore(from: string, to: string): Promise<void> {
    const disk = this.#disk;
    for (const name of this.#storeNames(from)) await disk.rename(join(from, name), join(to, name));
    await syncDirectory(disk, to);
    await syncDirectory(disk, from);
  }

  /** Only for a copy, which has no folder but that of its segments. */
  async #removeStore(folder: string): Promise<void> {
    const disk = this.#disk;
    for (const name of this.#storeNames(folder)) {
      const path = join(folder, name);
      if (name !== SEGMENTS_NAME) {
        await disk.remove(path);
        continue;
      }
      await removeFiles(
        disk,
        disk.list(path).map((file) => join(path, file)),
      );
      disk.removeDirectory?.(path);
    }
  }

  #storeNames(folder: string): string[] {
    return this.#disk
      .list(folder)
      .filter((name) => STORE_NAMES.includes(name) || LOG_NAME.test(name));
  }

  #has(path: string): boolean {
    return this.#disk.status(path) !== undefined;
  }
}
