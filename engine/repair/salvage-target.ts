/** The new store that a salvage fills. */
import { PACKABLE_BYTES_MAX } from '../../format/codec/dictionary.js';
import type { Settings } from '../../format/manifest.js';
import { lockFolder } from '../../wal/folder/folder-lock.js';
import type { Disk } from '../../wal/io/disk.js';
import { readManifest, writeManifest } from '../../wal/manifest/manifest-file.js';
import type { Runtime } from '../runtime/runtime.js';
import { type Ceilings, hasSoundStamp } from './ceilings.js';
import type { Content } from './contents.js';
import type { KnownCollections } from './known-collections.js';
import type { SeenRecord } from './sighting.js';
import { writesDocument } from './vbucket-history.js';
import { Datatype, type RecordHeader, RecordKind } from '../../format/record.js';
import {
  CollectionName,
  DEFAULT_LIMITS,
  type EncodedValue,
  openStore,
  type Store,
  type StoreOptions,
} from '../store/index.js';

/** Those of a document that was written as an object. */
const JSON_FLAGS: number = 0x0200_0000;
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
  ceilings: Ceilings;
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
    const store = await openStore(runtime, folder, {
      ...OPTIONS,
      mode,
      settings: original.settings ?? {},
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
  async add({ header, key }: SeenRecord, content: Content | undefined): Promise<void> {
    const { collectionId: id, kind, expiry } = header;
    const collection = this.#collections.get(id) ?? (await this.#collectionFor(id));
    const { casSeconds, casNanos, rev } = hasSoundStamp(header) ? header : this.#newStamp();
    // A write that has to wait copies its body, but not its xattrs.
    const xattrs = [...(content?.xattrs ?? [])].map(
      ([name, text]) => [name, Buffer.from(text)] as const,
    );
    const write = this.#store.writer.restore({
      collection,
      key: key.toString(),
      requires: 'either',
      cas: undefined,
      value: writesDocument(kind) ? this.#encode(collection, header, content!.body) : undefined,
      xattrs: new Map(xattrs),
      expiry,
      casSeconds,
      casNanos,
      rev,
      isExpiration: kind === RecordKind.Expiration,
    });
    this.#inFlight.push(write.catch((error: unknown) => (this.#failure ??= error)));
    this.#inFlightBytes += Math.max(header.weight, content?.body.length ?? 0);
    if (this.#inFlight.length >= IN_FLIGHT_MAX || this.#inFlightBytes >= IN_FLIGHT_BYTES_MAX) {
      await this.#drain();
    }
  }

  async finish(): Promise<void> {
    await this.#drain();
    await this.#store.close();
    const lock = await lockFolder(this.#runtime.disk, this.#runtime.clock, this.#folder);
    try {
      await this.#raiseCeilings(lock.disk);
    } finally {
      lock.release();
    }
  }

  /** Later writes stay above the CAS values and revs of the original, even those that are lost. */
  async #raiseCeilings(disk: Disk): Promise<void> {
    const { ceilings } = this.#original;
    const { manifest } = await readManifest(disk, this.#folder);
    ceilings.noteCas(manifest.casCeiling);
    for (const { summary } of manifest.segments)
      summary.maxDeletedRev = Math.max(summary.maxDeletedRev, ceilings.rev);
    const sequence = manifest.sequence + 1;
    await writeManifest(disk, this.#folder, { ...manifest, sequence, casCeiling: ceilings.cas });
  }

  async abandon(): Promise<void> {
    // The error that led here is the one that explains the failure.
    await this.#store.close().catch(() => undefined);
  }

  #copyCatalog(): Promise<void> {
    const { scopes, nextId } = structuredClone(this.#original.collections.catalog);
    return this.#store.changeCatalog((draft) => void Object.assign(draft, { scopes, nextId }));
  }

  /** What could be encoded by shape is, or the copy would be larger and slower to read. */
  #encode(
    collection: CollectionName,
    { flags, datatype }: RecordHeader,
    body: Buffer,
  ): EncodedValue {
    const isJson = (datatype & Datatype.Json) !== 0;
    const content = isJson && flags === JSON_FLAGS ? objectPrintedAs(body) : undefined;
    const shaped = content && this.#store.writer.shape(collection, content, flags);
    return shaped ?? { body, flags, isJson, isShapeable: content !== undefined };
  }

  #newStamp(): Pick<RecordHeader, 'casSeconds' | 'casNanos' | 'rev'> {
    return { casSeconds: this.#store.nowSeconds(), casNanos: 0, rev: 1 };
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
        holder.collections.push({ id: draft.nextId++, name, maxExpiry: 0, indexes: [] });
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

/** The object of which `body` is the JSON text, byte for byte, if it is short enough to be shaped. */
function objectPrintedAs(body: Buffer): object | undefined {
  if (body.length > PACKABLE_BYTES_MAX) return undefined;
  try {
    const content: unknown = JSON.parse(body.toString());
    const isObject = typeof content === 'object' && content !== null;
    return isObject && body.equals(Buffer.from(JSON.stringify(content))) ? content : undefined;
  } catch {
    return undefined;
  }
}
