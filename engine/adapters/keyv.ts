/** `settledb/keyv`. It has the methods of a Keyv 5 store, which Keyv 6 takes too. */
import { EventEmitter } from 'node:events';
import type { Collection } from '../api/collection.js';
import { type OptionsCheck, optionsCheck } from '../api/option-names.js';
import type { AnyContent } from '../api/results.js';
import { StructuredTranscoder } from '../api/structured-transcoder.js';
import { Entries } from './entries.js';

export interface KeyvSettledbOptions {
  /** Has each change wait until it is on disk. Default false. */
  durable?: boolean;
}

const checkOptions: OptionsCheck = optionsCheck('KeyvSettledb', { durable: true });

/** A store for Keyv in one collection. Keyv sets its namespace, so give each Keyv a store of its own. */
export class KeyvSettledb extends EventEmitter {
  /** Keyv 5 offers `iterator` only for the stores that it has on a list. */
  readonly opts: { dialect: string; url: string } = { dialect: 'sqlite', url: 'settledb' };
  readonly #collection: Collection;
  readonly #durable: boolean | undefined;
  #namespace: string | undefined;
  #entries!: Entries<AnyContent>;

  constructor(collection: Collection, options?: KeyvSettledbOptions) {
    super();
    this.#collection = collection;
    this.#durable = checkOptions(options).durable;
    this.namespace = undefined;
  }

  get namespace(): string | undefined {
    return this.#namespace;
  }

  set namespace(namespace: string | undefined) {
    this.#namespace = namespace;
    this.#entries = new Entries(
      this.#collection,
      namespace ?? '',
      this.#durable,
      new StructuredTranscoder(),
    );
  }

  async get(key: string): Promise<AnyContent> {
    return this.#entries.get(key);
  }

  /** `ttl` is in milliseconds. */
  async set(key: string, value: unknown, ttl?: number): Promise<boolean> {
    await this.#entries.set(key, value, ttl ? Date.now() + ttl : undefined);
    return true;
  }

  async has(key: string): Promise<boolean> {
    return (await this.get(key)) !== undefined;
  }

  async delete(key: string): Promise<boolean> {
    return this.#entries.delete(key);
  }

  /** Removes the entries of this store's namespace. */
  async clear(): Promise<void> {
    await this.#entries.clear();
  }

  iterator(): AsyncGenerator<[key: string, value: AnyContent], void> {
    return this.#entries.all();
  }
}
