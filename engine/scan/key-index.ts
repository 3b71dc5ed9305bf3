/**
 * One collection's keys in order, in up to three layers: the latest changes, the group of changes
 * that is being committed, and the tree on disk. An upper layer overrides those below it.
 *
 * Invariant: once it is ready, and until it is retired, its keys are those of the documents in the
 * key tables, expired ones included.
 *
 * A layer leaves memory only after the tree has it. So a small collection has no file, and if the
 * file cannot be written the index goes on in memory.
 */
import { CouchbaseError } from '../../format/errors.js';
import { RecordKind } from '../../format/record.js';
import { CorruptionError, StorageError } from '../../format/storage-errors.js';
import { earlier } from '../../format/summary.js';
import { typedError } from '../../wal/io/disk.js';
import type { CollectionFilter, FoundKey, PublishedRecord, Store } from '../store/index.js';
import type { IndexFiles } from './index-files.js';
import type { PageSource } from './key-page.js';
import { KeySet } from './key-set.js';
import type { KeyTree } from './key-tree.js';
import { KeyPacker } from './packed-key.js';

/** Random keys touch every page of the tree, so a group must be a fixed share of it. */
const KEYS_PER_CHANGE: number = 4;
/** Like the store's other minimums, it goes by the log's size: 32,768 keys by default. */
const GENERATION_BYTES_PER_KEY: number = 2048;
const GROUP_KEYS_MIN: number = 16;
/** About how many removed keys a scan can step over in the time that committing one takes. */
const SKIPS_PER_CHANGE: number = 32;
/** A file may waste this for each key of the smallest group, so 2 MiB by default. */
const SLACK_BYTES_PER_KEY: number = 64;
const TRANSACTION_MS: number = 1;

const packer: KeyPacker = new KeyPacker();

export class KeyIndex {
  /** Topmost first. The array is replaced when they change, and is empty unless it can be read. */
  layers: readonly PageSource[] = [];
  /** Settles when the index is ready or retired. */
  readonly built: Promise<void>;
  readonly #store: Store;
  readonly #files: IndexFiles | undefined;
  readonly #id: number;
  readonly #groupKeysMin: number;
  #recent: KeySet = new KeySet();
  #group: KeySet | undefined;
  #tree: KeyTree | undefined;
  /** Whether a layer lies under the latest changes, or may yet. */
  #hasBase: boolean = true;
  /** No document expires before this Unix second. 0 if none has had an expiry. */
  #earliestExpiry: number = 0;
  #committing: Promise<void> | undefined;
  #commitAtCount: number = Infinity;
  #skips: number = 0;
  #hasFailedToCommit: boolean = false;
  #retirement: Promise<void> | undefined;

  /** It takes over the collection's files once `vacated` resolves. */
  constructor(store: Store, files: IndexFiles | undefined, id: number, vacated?: Promise<void>) {
    this.#store = store;
    this.#files = files;
    this.#id = id;
    this.#groupKeysMin = Math.max(GROUP_KEYS_MIN, store.generationBytes / GENERATION_BYTES_PER_KEY);
    this.built = this.#build(files?.stamp(), vacated);
    this.built.catch(() => this.retire());
  }

  get isRetired(): boolean {
    return this.#retirement !== undefined;
  }

  /** If not, every key here is that of a document that readers see. */
  get mayHoldExpired(): boolean {
    return this.#store.view.mayHaveExpired(this.#earliestExpiry);
  }

  published(record: PublishedRecord): void {
    const { kind, replacedLength, expiry } = record;
    const isRemoved = kind !== RecordKind.Mutation;
    if (!isRemoved) this.#noteExpiry(expiry);
    if (isRemoved || replacedLength === 0) this.#noteKey(record, isRemoved);
  }

  /** A queue's reader would otherwise step over all that it has removed, each time that it looks. */
  noteSkip(): void {
    this.#skips++;
    if (this.#hasFailedToCommit || this.#skips <= SKIPS_PER_CHANGE * this.#recent.count) return;
    this.#startCommit();
  }

  /** Gives up a tree that cannot be read. The next scan builds another index. */
  fail(error: unknown): void {
    this.#report(error);
    void this.retire();
  }

  /** Resolves once the files are gone. */
  retire(): Promise<void> {
    this.layers = [];
    return (this.#retirement ??= this.#removeTree().catch((error) => this.#report(error)));
  }

  /** Leaves a sealed file if that is worth it and the store has closed cleanly, and else none. */
  async close(): Promise<void> {
    await this.built.catch(() => undefined);
    while (this.#committing !== undefined) await this.#committing;
    const isClean = this.#store.follower.version.closed;
    if (!isClean || this.#tree === undefined || this.isRetired) return this.retire();
    try {
      while (this.#group !== undefined || this.#recent.count > 0) {
        await this.#commitGroup();
        if (this.isRetired) return await this.retire();
      }
      const tree = this.#tree;
      tree.checkUntouched();
      this.#tree = undefined;
      this.#showLayers();
      await tree.close();
      await this.#files!.seal(this.#id, this.#earliestExpiry);
    } catch (error) {
      this.#report(error);
      await this.retire();
    }
  }

  #noteExpiry(expiry: number): void {
    this.#earliestExpiry = earlier(this.#earliestExpiry, expiry);
  }

  #noteKey(key: FoundKey | PublishedRecord, isRemoved: boolean): void {
    if (this.isRetired) return;
    packer.take(key);
    if (isRemoved && !this.#hasBase) this.#recent.delete(packer.bytes, packer.at);
    else this.#recent.put(packer.bytes, packer.at, isRemoved);
    if (this.#recent.count >= this.#commitAtCount) this.#startCommit();
  }

  /** Changes are noted from the tick of `stamp` on, so none falls between the file and them. */
  async #build(stamp: string | undefined, vacated: Promise<void> | undefined): Promise<void> {
    await vacated;
    // A file that cannot be read is as good as none.
    const sealed = await this.#files?.adopt(this.#id, stamp!).catch(() => undefined);
    this.#tree = sealed?.tree;
    if (sealed === undefined) await this.#readTables();
    else this.#noteExpiry(sealed.earliestExpiry);
    if (this.isRetired) return;
    this.#showLayers();
    this.#planCommit();
  }

  async #readTables(): Promise<void> {
    const { vbuckets, view, checkOpen } = this.#store;
    this.#hasBase = false;
    this.#recent = new KeySet();
    // Nobody knows whose keys a damaged vBucket holds, so it fails the build, and does so early.
    for (const { id } of vbuckets) {
      checkOpen();
      await view.load(id);
    }
    const collections: CollectionFilter = ({ id }) => id === this.#id;
    await view.iterate({ collections, includesHidden: true }).forEach((found) => {
      this.#noteExpiry(found.expiry);
      this.#noteKey(found, false);
    });
  }

  #showLayers(): void {
    if (this.isRetired) return;
    this.layers = [this.#recent, this.#group, this.#tree].filter((layer) => layer !== undefined);
  }

  get #documents(): number {
    return this.#store.tallies.of(this.#id).documents;
  }

  #planCommit(): void {
    const share = this.#hasBase ? this.#documents / KEYS_PER_CHANGE : 0;
    const untried = this.#hasFailedToCommit ? this.#recent.count : 0;
    this.#commitAtCount = untried + Math.max(this.#groupKeysMin, share);
    if (this.#recent.count >= this.#commitAtCount) this.#startCommit();
  }

  #startCommit(): void {
    if (this.#files === undefined || this.#committing !== undefined || this.isRetired) return;
    this.#committing = this.#commitInBackground().finally(() => {
      this.#committing = undefined;
      if (!this.isRetired) this.#planCommit();
    });
  }

  async #commitInBackground(): Promise<void> {
    try {
      await this.#commitGroup();
      this.#hasFailedToCommit = false;
    } catch (error) {
      if (error instanceof CorruptionError) return this.fail(error);
      if (!this.#hasFailedToCommit) this.#report(error);
      this.#hasFailedToCommit = true;
    }
  }

  /** Goes on with the group that a failure has left, if there is one. */
  async #commitGroup(): Promise<void> {
    const { clock, pacer } = this.#store.runtime;
    const files = this.#files!;
    await pacer.pause();
    const tree = (this.#tree ??= await files.create(this.#id));
    if (this.#group === undefined) {
      this.#group = this.#recent;
      this.#recent = new KeySet();
      this.#hasBase = true;
      this.#skips = 0;
    }
    this.#showLayers();
    const group = this.#group;
    while (group.count > 0 && !this.isRetired) {
      files.checkRoom();
      const end = clock.monotonic() + TRANSACTION_MS;
      tree.commit(group, () => clock.monotonic() < end);
      await pacer.pause();
    }
    this.#group = undefined;
    this.#showLayers();
    if (tree.isMostlyEmpty(SLACK_BYTES_PER_KEY * this.#groupKeysMin)) void this.retire();
  }

  async #removeTree(): Promise<void> {
    await this.built.catch(() => undefined);
    await this.#committing;
    const tree = this.#tree;
    this.#recent = new KeySet();
    this.#group = this.#tree = undefined;
    await tree?.close();
    if (this.#files?.list().has(this.#id)) await this.#files.remove(this.#id);
  }

  #report(error: unknown): void {
    const cause = typedError(error);
    const message = `the ordered index could not use its file: ${cause.message}`;
    const typed = cause instanceof CouchbaseError ? cause : new StorageError(message, { cause });
    this.#store.health.notify(typed);
  }
}
