import { MAX_EXPIRY_SECONDS_MAX } from '../../format/limits.js';
import type { Catalog } from '../../format/manifest.js';
import type { CatalogEdit } from './calls/catalog.js';
import { checkInteger } from './arguments.js';
import { CALL_OPTION_NAMES, type OptionsCheck, optionsCheck } from './option-names.js';
import type { CallOptions } from './options.js';
import { traceCalls } from './tracing.js';

export interface CollectionSettings {
  /** The longest life of a document, in seconds. 0 takes the bucket's limit; -1 opts out of it. */
  maxExpiry?: number;
}

export interface CollectionSpec extends CollectionSettings {
  name: string;
  scopeName: string;
}

/** The SDK's names for the arguments of the manager's calls. */
export type ICollectionSpec = CollectionSpec;
export type CreateCollectionSettings = CollectionSettings;
export type UpdateCollectionSettings = CollectionSettings;
export type GetAllScopesOptions = CallOptions;
export type CreateScopeOptions = CallOptions;
export type DropScopeOptions = CallOptions;
export type CreateCollectionOptions = CallOptions;
export type UpdateCollectionOptions = CallOptions;
export type DropCollectionOptions = CallOptions;

export interface ScopeSpec {
  name: string;
  collections: Required<CollectionSpec>[];
}

const checkCallOptions: OptionsCheck = optionsCheck('this call', CALL_OPTION_NAMES, {
  maxExpiry: "is one of a collection's settings, which come before the options",
});
/** What `getAllScopes` gives may be passed back, and the SDK's settings include `history`. */
const checkSettings: OptionsCheck = optionsCheck('a collection', {
  maxExpiry: true,
  name: true,
  scopeName: true,
  history: true,
  ...CALL_OPTION_NAMES,
});

/** @internal Where the scopes and collections are kept: in a store, or in a cluster's etcd. */
export interface CatalogKeeper {
  /** For traces. A cluster has none. */
  folder?: string;
  read(): Promise<Catalog>;
  change(edit: CatalogEdit, timeout?: number): Promise<void>;
}

/**
 * Creates and drops scopes and collections. Each change is on disk when its promise resolves, and
 * has met the store's durability level. `timeout` limits the wait for replicas.
 */
export class CollectionManager {
  readonly #keeper: CatalogKeeper;

  static {
    traceCalls<CollectionManager>(
      'CollectionManager',
      this.prototype,
      (handle) => ({ folder: handle.#keeper.folder ?? '' }),
      {
        getAllScopes: true,
        createScope: true,
        dropScope: true,
        createCollection: true,
        updateCollection: true,
        dropCollection: true,
      },
    );
  }

  /** @internal */
  constructor(keeper: CatalogKeeper) {
    this.#keeper = keeper;
  }

  async getAllScopes(options?: CallOptions): Promise<ScopeSpec[]> {
    checkCallOptions(options);
    return (await this.#keeper.read()).scopes.map((scope) => ({
      name: scope.name,
      collections: scope.collections.map(({ name, maxExpiry }) => ({
        name,
        scopeName: scope.name,
        maxExpiry,
      })),
    }));
  }

  async createScope(name: string, options?: CallOptions): Promise<void> {
    const { timeout } = checkCallOptions(options);
    await this.#keeper.change({ op: 'createScope', scope: name }, timeout);
  }

  /** Drops the scope with all its collections and their documents. */
  async dropScope(name: string, options?: CallOptions): Promise<void> {
    const { timeout } = checkCallOptions(options);
    await this.#keeper.change({ op: 'dropScope', scope: name }, timeout);
  }

  createCollection(spec: CollectionSpec, options?: CallOptions): Promise<void>;
  createCollection(
    name: string,
    scopeName: string,
    settings?: CollectionSettings & CallOptions,
    options?: CallOptions,
  ): Promise<void>;
  async createCollection(
    first: string | CollectionSpec,
    second?: string | CallOptions,
    settings?: CollectionSettings & CallOptions,
    options?: CallOptions,
  ): Promise<void> {
    const isSpec = typeof first === 'object' && first !== null;
    const { timeout = settings?.timeout } = checkCallOptions(
      isSpec ? (second as CallOptions) : options,
    );
    const spec = isSpec
      ? ({ ...checkSettings(first) } as CollectionSpec)
      : { maxExpiry: checkSettings(settings).maxExpiry, name: first, scopeName: second as string };
    const maxExpiry = checkMaxExpiry(spec.maxExpiry ?? 0);
    await this.#keeper.change(
      { op: 'createCollection', scope: spec.scopeName, name: spec.name, maxExpiry },
      timeout,
    );
  }

  /** Documents already stored keep the expiry that they have. */
  async updateCollection(
    name: string,
    scopeName: string,
    settings: CollectionSettings,
    options?: CallOptions,
  ): Promise<void> {
    const { timeout } = checkCallOptions(options);
    const { maxExpiry } = checkSettings(settings);
    if (maxExpiry !== undefined) checkMaxExpiry(maxExpiry);
    await this.#keeper.change(
      { op: 'updateCollection', scope: scopeName, name, maxExpiry },
      timeout,
    );
  }

  /** Its documents are gone at once. A new collection of the same name starts empty. */
  async dropCollection(name: string, scopeName: string, options?: CallOptions): Promise<void> {
    const { timeout } = checkCallOptions(options);
    await this.#keeper.change({ op: 'dropCollection', scope: scopeName, name }, timeout);
  }
}

function checkMaxExpiry(seconds: number): number {
  return checkInteger('maxExpiry', seconds, -1, MAX_EXPIRY_SECONDS_MAX);
}
