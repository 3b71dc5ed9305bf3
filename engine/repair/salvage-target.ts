/**
 * The new store that a salvage fills. Its expiry limits and least durability are set last: the
 * first would cut short the expiries being restored, and the second would only slow the copy.
 */
import type { Catalog, CollectionEntry, Settings } from '../../format/manifest.js';
import { type Bucket, storeOf } from '../api/bucket.js';
import { restoreDocument } from '../api/bulk.js';
import type { Collection } from '../api/collection.js';
import { openOn } from '../api/open.js';
import type { Runtime } from '../store/runtime.js';
import type { KnownCollections } from './known-collections.js';
import type { SeenRecord } from './sighting.js';

const IN_FLIGHT_MAX: number = 1024;
const IN_FLIGHT_BYTES_MAX: number = 4 * 1024 * 1024;
/** A checkpoint holds its part of the log in memory. */
const LOG_BYTES_MAX: number = 64 * 1024 * 1024;

export interface Original {
  /** Undefined if they went with the manifest. */
  settings: Settings | undefined;
  collections: KnownCollections;
}

export class SalvageTarget {
  readonly #runtime: Runtime;
  readonly #folder: string;
  readonly #bucket: Bucket;
  readonly #original: Original;
  /** By their ids in the original. */
  readonly #collections: Map<number, Collection> = new Map();
  #inFlight: Promise<unknown>[] = [];
  #inFlightBytes: number = 0;
  #failure: unknown;

  static async create(
    runtime: Runtime,
    folder: string,
    original: Original,
    mode: number | undefined,
  ): Promise<SalvageTarget> {
    const vbuckets = original.settings?.vbuckets;
    // A trouble that matters fails the salvage, so a warning of it would only repeat that.
    const onError = (): void => undefined;
    const options = { vbuckets, mode, cacheBytes: 0, maxLogBytes: LOG_BYTES_MAX, onError };
    const target = new SalvageTarget(
      runtime,
      folder,
      await openOn(runtime, folder, options),
      original,
    );
    try {
      await target.#copyCatalog();
      return target;
    } catch (error) {
      await target.abandon();
      throw error;
    }
  }

  private constructor(runtime: Runtime, folder: string, bucket: Bucket, original: Original) {
    this.#runtime = runtime;
    this.#folder = folder;
    this.#bucket = bucket;
    this.#original = original;
  }

  /** Resolves when there is room for the next record, which may be before this one is written. */
  async add({ header, key, value }: SeenRecord): Promise<void> {
    const { collectionId: id, flags, expiry } = header;
    const collection = this.#collections.get(id) ?? (await this.#collectionFor(id));
    const { body } = value!;
    // A write that has to wait copies its body, but not its xattrs.
    const xattrs = new Map([...value!.xattrs].map(([name, text]) => [name, Buffer.from(text)]));
    const write = restoreDocument(collection, { key: key.toString(), body, xattrs, flags, expiry });
    this.#inFlight.push(write.catch((error: unknown) => (this.#failure ??= error)));
    this.#inFlightBytes += Math.max(header.length, body.length);
    if (this.#inFlight.length >= IN_FLIGHT_MAX || this.#inFlightBytes >= IN_FLIGHT_BYTES_MAX) {
      await this.#drain();
    }
  }

  async finish(): Promise<void> {
    const { settings, collections } = this.#original;
    await this.#drain();
    await storeOf(this.#bucket).changeCatalog((draft) => {
      const limits = new Map(
        entriesOf(collections.catalog).map((each) => [each.id, each.maxExpiry]),
      );
      for (const each of entriesOf(draft)) each.maxExpiry = limits.get(each.id) ?? 0;
    });
    await this.#bucket.close();
    await (await openOn(this.#runtime, this.#folder, { ...settings, cacheBytes: 0 })).close();
  }

  async abandon(): Promise<void> {
    // The error that led here is the one that explains the failure.
    await this.#bucket.close().catch(() => undefined);
  }

  #copyCatalog(): Promise<void> {
    const { scopes, nextId } = structuredClone(this.#original.collections.catalog);
    return storeOf(this.#bucket).changeCatalog((draft) => {
      Object.assign(draft, { scopes, nextId });
      for (const each of entriesOf(draft)) each.maxExpiry = 0;
    });
  }

  /** A collection whose name is lost is created here, whatever the quota. */
  async #collectionFor(id: number): Promise<Collection> {
    const { collections } = this.#original;
    const { scope, name } = collections.placeOf(id);
    if (!collections.isNamed(id)) {
      await storeOf(this.#bucket).changeCatalog((draft) => {
        let holder = draft.scopes.find((each) => each.name === scope);
        if (holder === undefined) {
          draft.scopes.push((holder = { id: draft.nextId++, name: scope, collections: [] }));
        }
        holder.collections.push({ id: draft.nextId++, name, maxExpiry: 0 });
      });
    }
    const collection = this.#bucket.scope(scope).collection(name);
    this.#collections.set(id, collection);
    return collection;
  }

  async #drain(): Promise<void> {
    await Promise.all(this.#inFlight);
    this.#inFlight = [];
    this.#inFlightBytes = 0;
    if (this.#failure !== undefined) throw this.#failure;
  }
}

function entriesOf({ scopes }: Catalog): CollectionEntry[] {
  return scopes.flatMap((scope) => scope.collections);
}
