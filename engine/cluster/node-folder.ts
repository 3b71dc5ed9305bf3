/** A node's folder: who the node is, and a store for each shard of which it has a copy. */
import { randomBytes } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { basename, join, resolve } from 'node:path';
import { CorruptionError, ForeignFolderError } from '../../format/storage-errors.js';
import { systemClock } from '../../wal/io/clock.js';
import { type Disk, syncDirectory, unless, writeSyncedFile } from '../../wal/io/disk.js';
import { holdsStore, makeFolder } from '../../wal/folder/folder.js';
import { type FolderLock, lockFolder } from '../../wal/folder/folder-lock.js';
import { nodeDisk } from '../../wal/io/node-disk.js';
import { MANIFEST_NAMES, TEMPORARY_SUFFIX } from '../../wal/folder/store-files.js';
import { SET_ASIDE_NAME, setAsideFiles } from '../store/index.js';
import { checkFormat } from './registry.js';
import { CLUSTER_FORMAT, type ClusterSettings } from './view.js';

const IDENTITY_NAME: string = 'node.json';
const DROPPED_SUFFIX: string = '.dropped';

interface Identity {
  format: number;
  cluster: string;
  clusterId: string;
  node: string;
}

export function shardPath(folder: string, shard: number): string {
  return join(folder, `shard-${`${shard}`.padStart(2, '0')}`);
}

/** Whether the folder is a node's, or that of one of its shards. */
export function belongsToNode(path: string): boolean {
  const isShard = /^shard-\d+$/.test(basename(resolve(path)));
  return existsSync(join(path, isShard ? '..' : '.', IDENTITY_NAME));
}

/** Throws unless the folder is unused or a node's of this cluster. It changes nothing. */
export function checkNodeFolder(
  path: string,
  name: string,
  settings: ClusterSettings | undefined,
): Identity | undefined {
  const file = join(path, IDENTITY_NAME);
  const text = unless(['ENOENT', 'ENOTDIR'], () => readFileSync(file, 'utf8'));
  if (text === undefined) {
    if (existsSync(file + TEMPORARY_SUFFIX) || !holdsStore(nodeDisk, path)) return undefined;
    throw new ForeignFolderError(
      `${path} holds a store of its own, and was left as it is: a new node needs an empty folder`,
    );
  }
  const identity = parseIdentity(file, text);
  if (identity.clusterId === settings?.id) return identity;
  const which =
    identity.cluster === name
      ? `a cluster "${name}" that this etcd does not have`
      : `the cluster "${identity.cluster}"`;
  throw new ForeignFolderError(`${path} belongs to ${which}, and was left as it is`);
}

function parseIdentity(file: string, text: string): Identity {
  let identity: Identity;
  try {
    identity = { ...JSON.parse(text) };
  } catch {
    throw new CorruptionError(file, 0, 'it is not JSON');
  }
  checkFormat(file, identity.format);
  if (/^[\da-f]{12}$/.test(identity.node)) return identity;
  throw new CorruptionError(file, 0, 'it names no node');
}

export class NodeFolder {
  readonly id: string;
  readonly unlock = (): void => this.#lock.release();
  readonly #lock: FolderLock;
  readonly #path: string;

  /** Takes the folder, and makes it a new node's if it is unused. */
  static async claim(
    path: string,
    name: string,
    settings: ClusterSettings,
    mode?: number,
  ): Promise<NodeFolder> {
    await makeFolder(nodeDisk, path, mode);
    const lock = await lockFolder(nodeDisk, systemClock, path, { mainName: IDENTITY_NAME, mode });
    try {
      const found = checkNodeFolder(path, name, settings);
      const node = found?.node ?? randomBytes(6).toString('hex');
      // Before any shard is migrated, so that an earlier release refuses the folder as a whole.
      if (found?.format !== CLUSTER_FORMAT)
        await writeIdentity(lock.disk, path, name, settings, node);
      const folder = new NodeFolder(path, node, lock);
      for (let shard = 0; shard < settings.shards; shard++) await folder.#clearDropped(shard);
      return folder;
    } catch (error) {
      lock.release();
      throw error;
    }
  }

  private constructor(path: string, id: string, lock: FolderLock) {
    this.id = id;
    this.#lock = lock;
    this.#path = path;
  }

  /** Throws a FolderLostError if the folder has been moved, deleted or replaced. */
  check(): void {
    this.#lock.check();
  }

  /** For a folder with no shards, whose node never joined. It is then unused again. */
  async disown(): Promise<void> {
    await this.#lock.disk.remove(join(this.#path, IDENTITY_NAME));
  }

  pathOf(shard: number): string {
    return shardPath(this.#path, shard);
  }

  holds(shard: number): boolean {
    return MANIFEST_NAMES.some((name) => existsSync(join(this.pathOf(shard), name)));
  }

  /** `fill` makes a copy in another folder, which the next start would remove, and it is then renamed. */
  async receive<Result>(shard: number, fill: (path: string) => Promise<Result>): Promise<Result> {
    const path = this.pathOf(shard) + DROPPED_SUFFIX;
    try {
      const result = await fill(path);
      await this.#lock.disk.rename(path, this.pathOf(shard));
      await syncDirectory(this.#lock.disk, this.#path);
      return result;
    } finally {
      await this.#clearDropped(shard);
    }
  }

  /** Renamed first, so that a crash leaves all of the copy or none. */
  async drop(shard: number): Promise<void> {
    await this.#lock.disk.rename(this.pathOf(shard), this.pathOf(shard) + DROPPED_SUFFIX);
    await syncDirectory(this.#lock.disk, this.#path);
    await this.#clearDropped(shard);
  }

  /** Moves the writes that rollbacks have set aside out of a closed copy. Gives their folder, if any. */
  async keepRolledBackWrites(shard: number): Promise<string | undefined> {
    const { disk } = this.#lock;
    const copy = this.pathOf(shard);
    if (setAsideFiles(disk, copy).length === 0) return undefined;
    const path = `${copy}.${SET_ASIDE_NAME}-${Date.now()}`;
    await disk.rename(join(copy, SET_ASIDE_NAME), path);
    await syncDirectory(disk, this.#path);
    return path;
  }

  async #clearDropped(shard: number): Promise<void> {
    this.#lock.check();
    await rm(this.pathOf(shard) + DROPPED_SUFFIX, { recursive: true, force: true });
  }
}

async function writeIdentity(
  disk: Disk,
  path: string,
  cluster: string,
  settings: ClusterSettings,
  node: string,
): Promise<void> {
  const identity: Identity = {
    format: CLUSTER_FORMAT,
    cluster,
    clusterId: settings.id,
    node,
  };
  const file = join(path, IDENTITY_NAME);
  await writeSyncedFile(
    disk,
    file + TEMPORARY_SUFFIX,
    Buffer.from(`${JSON.stringify(identity)}\n`),
  );
  await disk.rename(file + TEMPORARY_SUFFIX, file);
  await syncDirectory(disk, path);
}
