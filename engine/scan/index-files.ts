/**
 * The folder of a store's index files. Beside each tree that was closed in step with the store lies
 * a seal, which names the store's history up to that moment and the checksum of the whole file.
 */
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import { DiskFullError } from '../../format/storage-errors.js';
import {
  readFile,
  readFullyAsync,
  removeFiles,
  unless,
  withFile,
  writeFullyAsync,
} from '../../wal/io/disk.js';
import { branchOf, type Store } from '../store/index.js';
import { KeyTree } from './key-tree.js';

const FOLDER_NAME: string = 'scan';
const FILE_NAME: RegExp = /^(\d+)\.(mdb|mdb-lock|seal)$/;
const SEAL_FORMAT: string = 'settledb keys 1';
const SEAL_BYTES_MAX: number = 256;
const PIECE_BYTES: number = 1024 * 1024;
/** An index takes none of the last room on a disk, which documents need more. */
const FREE_BYTES_MIN: number = 64 * 1024 * 1024;

export interface SealedTree {
  tree: KeyTree;
  earliestExpiry: number;
}

export class IndexFiles {
  readonly #store: Store;
  readonly #folder: string;

  constructor(store: Store) {
    this.#store = store;
    this.#folder = join(store.folder, FOLDER_NAME);
  }

  /** Names what readers now see. The seqnos count the writes that are not yet durable. */
  stamp(): string {
    const { follower } = this.#store;
    const { durableCommit: commit, version } = follower;
    const branch = branchOf(version.branches, commit)?.id;
    const seqnos = follower.seqnos('published').reduce((sum, seqno) => sum + seqno, 0);
    return `${SEAL_FORMAT} ${process.arch} ${version.storeId} ${branch} ${commit} ${seqnos}`;
  }

  /** The ids of the collections that have a file. */
  list(): Set<number> {
    const { disk } = this.#store.runtime;
    const names = unless(['ENOENT', 'ENOTDIR'], () => disk.list(this.#folder)) ?? [];
    return new Set(names.flatMap((name) => FILE_NAME.exec(name)?.slice(1, 2).map(Number) ?? []));
  }

  /** The collection's tree, if it is whole and was sealed at `stamp`. */
  async adopt(id: number, stamp: string): Promise<SealedTree | undefined> {
    const { disk } = this.#store.runtime;
    const seal = (await readFile(disk, this.#path(id, 'seal'), SEAL_BYTES_MAX))?.toString();
    if (!seal?.startsWith(`${stamp} `)) return undefined;
    const earliestExpiry = Number.parseInt(seal.slice(stamp.length), 10);
    if (seal !== (await this.#sealOf(id, stamp, earliestExpiry))) return undefined;
    return { tree: new KeyTree(this.#path(id, 'mdb')), earliestExpiry };
  }

  async create(id: number): Promise<KeyTree> {
    this.checkRoom();
    const { disk } = this.#store.runtime;
    unless(['EEXIST'], () => disk.makeDirectory(this.#folder));
    await this.remove(id);
    // LMDB would create the file with a mode of its own.
    disk.close(disk.open(this.#path(id, 'mdb'), 'replace'));
    return new KeyTree(this.#path(id, 'mdb'));
  }

  checkRoom(): void {
    const { runtime, folder } = this.#store;
    if ((runtime.disk.freeBytes?.(folder) ?? Infinity) >= FREE_BYTES_MIN) return;
    throw new DiskFullError(`the disk that holds ${folder} is nearly full`);
  }

  /** The tree must be closed, and hold every key that the store does. */
  async seal(id: number, earliestExpiry: number): Promise<void> {
    const { disk } = this.#store.runtime;
    const text = Buffer.from(await this.#sealOf(id, this.stamp(), earliestExpiry));
    await withFile(disk, this.#path(id, 'seal'), 'replace', (fd) =>
      writeFullyAsync(disk, fd, text, 0),
    );
  }

  remove(id: number): Promise<void> {
    const paths = ['seal', 'mdb', 'mdb-lock'].map((extension) => this.#path(id, extension));
    return removeFiles(this.#store.runtime.disk, paths);
  }

  #sealOf(id: number, stamp: string, earliestExpiry: number): Promise<string> {
    const head = `${stamp} ${earliestExpiry} ${id}`;
    const { disk } = this.#store.runtime;
    return withFile(disk, this.#path(id, 'mdb'), 'read', async (fd) => {
      const buffer = Buffer.allocUnsafe(PIECE_BYTES);
      let checksum = crc32(head);
      for (let length = 0; ;) {
        const piece = await readFullyAsync(disk, fd, buffer, length);
        if (piece.length === 0) return `${head} ${length} ${checksum}\n`;
        checksum = crc32(piece, checksum);
        length += piece.length;
      }
    });
  }

  #path(id: number, extension: string): string {
    return join(this.#folder, `${id}.${extension}`);
  }
}
