/**
 * The part of an index that is on disk: an LMDB file whose values are pages of sorted keys, each
 * under its last key. A call into LMDB costs more than all else that a scan does for a key, so one
 * call moves hundreds.
 *
 * LMDB maps its file and dies of damage in it. So a file is opened only if it is new or has just
 * been checksummed, and is not touched again once anyone else has changed it. Nothing is synced: a
 * file that a power cut has torn fails that checksum. No cursor outlives a call.
 */
import fs from 'node:fs';
import type * as Lmdb from 'lmdb';
import { loadAddon } from '../../format/addon.js';
import { isSealed, seal } from '../../format/checksum.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { unless } from '../../wal/io/disk.js';
import { KeyPage, PAGE_BYTES, PAGE_KEYS, type PageSource } from './key-page.js';
import type { KeySet } from './key-set.js';
import { compareKeys } from './packed-key.js';

/** Address space only. LMDB keeps every map that it outgrows. */
const MAP_BYTES: number = 2 ** 34;
const LOCK_FILE_BYTES: number = 16 * 1024;
const CHECKSUM_BYTES: number = 4;
/** Starts each of LMDB's keys, whose ranges cannot begin at an empty key or run back to a NUL. */
const NAME_PREFIX: number = 0x6b;
const AFTER_ALL: Buffer = Buffer.from([1, 0xff]);
const FILE_BYTES_PER_USED_BYTE: number = 4;

interface PageCounts {
  pageSize: number;
  treeLeafPageCount: number;
  overflowPages: number;
}

const stored: KeyPage = new KeyPage();
const merged: KeyPage = new KeyPage(3);

export class KeyTree implements PageSource {
  version: number = 0;
  readonly path: string;
  readonly #db: Lmdb.RootDatabase<Buffer, Buffer>;
  #asLeft: fs.Stats;

  constructor(path: string) {
    const { open } = loadAddon<typeof Lmdb>('lmdb');
    const lockPath = `${path}-lock`;
    this.path = path;
    try {
      // LMDB would map a sparse one, and die of a full disk when it first wrote there.
      fs.writeFileSync(lockPath, Buffer.alloc(LOCK_FILE_BYTES), { mode: 0o600 });
      this.#db = open({
        path,
        noSubdir: true,
        keyEncoding: 'binary',
        encoding: 'binary',
        mapSize: MAP_BYTES,
        noSync: true,
        overlappingSync: false,
      });
    } finally {
      // The folder's lock keeps others out, and what has no name cannot be damaged. Windows refuses.
      unless(['ENOENT', 'EBUSY', 'EPERM'], () => fs.unlinkSync(lockPath));
    }
    this.#asLeft = fs.statSync(this.path);
  }

  /** LMDB reuses the room that removals leave, but never gives it back. */
  isMostlyEmpty(slackBytes: number): boolean {
    const { pageSize, treeLeafPageCount, overflowPages } = this.#db.getStats() as PageCounts;
    const usedBytes = pageSize * (treeLeafPageCount + overflowPages);
    return this.#asLeft.size > slackBytes + FILE_BYTES_PER_USED_BYTE * usedBytes;
  }

  pageFrom(key: Buffer, at: number, isPast: boolean): KeyPage | undefined {
    this.checkUntouched();
    return this.#read(key, at, false, isPast, new KeyPage());
  }

  pageBefore(key: Buffer, at: number): KeyPage | undefined {
    this.checkUntouched();
    return this.#read(key, at, true, true, new KeyPage());
  }

  /** Moves the group's first page here, and more while `hasTime`. If it throws, none has moved. */
  commit(group: KeySet, hasTime: () => boolean): void {
    this.checkUntouched();
    this.version++;
    let count = 0;
    try {
      this.#db.transactionSync(() => {
        do {
          const changes = group.page(count++)!;
          for (let index = 0; index < changes.count;) index = this.#merge(changes, index);
        } while (count < group.pageCount && hasTime());
      });
    } finally {
      this.#asLeft = fs.statSync(this.path);
    }
    group.dropPages(0, count);
  }

  checkUntouched(): void {
    const now = fs.statSync(this.path, { throwIfNoEntry: false });
    const { ino, size, mtimeMs } = this.#asLeft;
    if (now?.ino === ino && now.size === size && now.mtimeMs === mtimeMs) return;
    throw new CorruptionError(this.path, 0, 'it was changed while the store was open');
  }

  close(): Promise<void> {
    return this.#db.close();
  }

  /** Rewrites the page where `changes[start]` belongs. Returns the first change that is left. */
  #merge(changes: KeyPage, start: number): number {
    const { bytes } = changes;
    const within = this.#read(bytes, changes.at(start), false, false, stored);
    const page = within ?? this.#read(AFTER_ALL, 0, true, true, stored) ?? stored.clear();
    const end = within ? changes.search(page.bytes, page.lastAt, true) : changes.count;
    this.#remove(page);

    merged.clear();
    let next = 0;
    for (let index = start; index < end; index++) {
      const at = changes.at(index);
      const before = page.search(bytes, at, false);
      merged.append(page, next, before);
      next = page.holds(before, bytes, at) ? before + 1 : before;
      if (!changes.isRemoved(index)) merged.add(bytes, at, false);
    }
    merged.append(page, next);

    const isSparse = 4 * merged.count < PAGE_KEYS && 4 * merged.liveBytes < PAGE_BYTES;
    if (within && isSparse && this.#read(bytes, changes.at(end - 1), false, true, stored)) {
      this.#remove(stored);
      merged.append(stored);
    }
    this.#writeMerged(within === undefined);
    return end;
  }

  /** Pages at the tree's end are filled, since keys often come in order. Others share evenly. */
  #writeMerged(isLast: boolean): void {
    const { bytes, count, liveBytes } = merged;
    const pages = Math.ceil(Math.max(liveBytes / PAGE_BYTES, count / PAGE_KEYS));
    const countMax = isLast ? PAGE_KEYS : Math.ceil(count / pages);
    const offsetOf = (index: number): number => (index < count ? merged.at(index) : liveBytes);
    for (let start = 0, end = 0; start < count; start = end) {
      end = Math.min(count, start + countMax);
      while (offsetOf(end) - offsetOf(start) > PAGE_BYTES) end--;
      const value = Buffer.allocUnsafe(CHECKSUM_BYTES + offsetOf(end) - offsetOf(start));
      bytes.copy(value, CHECKSUM_BYTES, offsetOf(start), offsetOf(end));
      seal(value, 0, value.length);
      this.#db.putSync(nameOf(bytes, merged.at(end - 1)), value);
    }
  }

  #remove(page: KeyPage): void {
    if (page.count > 0) this.#db.removeSync(nameOf(page.bytes, page.lastAt));
  }

  /** The nearest page whose last key is this one or lies beyond it. */
  #read(
    key: Buffer,
    at: number,
    reverse: boolean,
    isPast: boolean,
    page: KeyPage,
  ): KeyPage | undefined {
    for (const { value } of this.#db.getRange({ start: nameOf(key, at), reverse })) {
      if (value.length <= CHECKSUM_BYTES || !isSealed(value, 0, value.length)) {
        throw new CorruptionError(this.path, 0, 'bad checksum in a page of keys');
      }
      page.load(value.subarray(CHECKSUM_BYTES));
      if (!isPast || compareKeys(page.bytes, page.lastAt, key, at) !== 0) return page;
    }
    return undefined;
  }
}

function nameOf(key: Buffer, at: number): Buffer {
  const name = Buffer.from(key.subarray(at, at + 1 + key[at]!));
  name[0] = NAME_PREFIX;
  return name;
}
