/**
 * The new store that a salvage fills. Its expiry limits and least durability are set last: the
 * first would cut short the expiries being restored, and the second would only slow the copy.
 */
import type { Catalog, CollectionEntry, Settings } from '../../format/manifest.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Content } from './contents.js';
import type { KnownCollections } from './known-collections.js';
import type { SeenRecord } from './sighting.js';
import { Datatype } from '../../format/record.js';
import {
  CollectionName,
  DEFAULT_LIMITS,
  openStore,
  PLAIN_WRITE,
  type Store,
  type StoreOptions,
} from '../store/index.js';

const IN_FLIGHT_MAX: number = 1024;
const IN_FLIGHT_BYTES_MAX: number = 4 * 1024 * 1024;
const OPTIONS: StoreOptions = {
  ...DEFAULT_LIMITS,
  cacheBytes: 0,
  // A checkpoint holds its part of the log in memory.
  logBytesMax: 64 * 1024 * 1024,
  create: true,
  lockTimeoutMs: 0,
  settings: {},
  // A trouble that matters fails the salvage, so a warning of it would only repeat that.
  onError: () => undefined,
};

export interface Original {
  /** Undefined if they went with the manifest. */
  settings: Settings | undefined;
  collections: KnownCollections;
}

export class SalvageTarget {
  readonly #runtime: Runtime;
  readonly #folder: string;
  readonly #store: Store;
  readonly #original: Original;
  /** By their ids in the original. */
  readonly #collections: Map<number, CollectionName> = new Map();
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
    const store = await openStore(runtime, folder, {
      ...OPTIONS,
      mode,
      settings: vbuckets === undefined ? {} : { vbuckets },
    });
    const target = new SalvageTarget(runtime, folder, store, original);
    try {
      await target.#copyCatalog();
      return target;
    } catch (error) {
      await target.abandon();
      throw error;
    }
  }

  private constructor(runtime: Runtime, folder: string, store: Store, original: Original) {
    this.#runtime = runtime;
    this.#folder = folder;
    this.#store = store;
    this.#original = original;
  }

  /** Resolves when there is room for the next record, which may be before this one is written. */
  async add({ header, key }: SeenRecord, value: Content): Promise<void> {
    const { collectionId: id, flags, expiry } = header;
    const collection = this.#collections.get(id) ?? (await this.#collectionFor(id));
    const { body } = value;
    // A write that has to wait copies its body, but not its xattrs.
    const xattrs = new Map([...value.xattrs].map(([name, text]) => [name, Buffer.from(text)]));
    const encoded = { body, flags, isJson: (header.datatype & Datatype.Json) !== 0 };
    const target = { collection, key: key.toString(), requires: 'either', cas: undefined } as const;
    const mutation = { ...target, value: encoded, expiry, xattrs };
    const write = this.#store.writer.write(mutation, PLAIN_WRITE, () => undefined);
    this.#inFlight.push(write.catch((error: unknown) => (this.#failure ??= error)));
    this.#inFlightBytes += Math.max(header.length, body.length);
    if (this.#inFlight.length >= IN_FLIGHT_MAX || this.#inFlightBytes >= IN_FLIGHT_BYTES_MAX) {
      await this.#drain();
    }
  }

  async finish(): Promise<void> {
    const { settings, collections } = this.#original;
    await this.#drain();
    await this.#store.changeCatalog((draft) => {
      const limits = new Map(
        entriesOf(collections.catalog).map((each) => [each.id, each.maxExpiry]),
      );
      for (const each of entriesOf(draft)) each.maxExpiry = limits.get(each.id) ?? 0;
    });
    await this.#store.close();
    await (
      await openStore(this.#runtime, this.#folder, { ...OPTIONS, settings: settings ?? {} })
    ).close();
  }

  async abandon(): Promise<void> {
    // The error that led here is the one that explains the failure.
    await this.#store.close().catch(() => undefined);
  }

  #copyCatalog(): Promise<void> {
    const { scopes, nextId } = structuredClone(this.#original.collections.catalog);
    return this.#store.changeCatalog((draft) => {
      Object.assign(draft, { scopes, nextId });
      for (const each of entriesOf(draft)) each.maxExpiry = 0;
    });
  }

  /** A collection whose name is lost is created here, whatever the quota. */
  async #collectionFor(id: number): Promise<CollectionName> {
    const { collections } = this.#original;
    const { scope, name } = collections.placeOf(id);
    if (!collections.isNamed(id)) {
      await this.#store.changeCatalog((draft) => {
        let holder = draft.scopes.find((each) => each.name === scope);
        if (holder === undefined) {
          draft.scopes.push((holder = { id: draft.nextId++, name: scope, collections: [] }));
        }
        holder.collections.push({ id: draft.nextId++, name, maxExpiry: 0 });
      });
    }
    const collection = new CollectionName(scope, name);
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
