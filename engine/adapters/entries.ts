/** A collection as other libraries want a store: with keys of any length, and lifetimes in milliseconds. */
import { createHash } from 'node:crypto';
import { DocumentNotFoundError } from '../../format/errors.js';
import { EXPIRY_MAX, KEY_BYTES_MAX } from '../../format/limits.js';
import { invalid } from '../api/arguments.js';
import { type Collection, routeOf } from '../api/collection.js';
import type { UpsertOptions } from '../api/options.js';
import type { Transcoder } from '../api/transcoders.js';

/** A document. */
interface Entry<Value> {
  value: Value;
  /** Unix milliseconds. The document's own expiry, which is in seconds, only frees its space. */
  expires?: number;
  /** Present if the document's key has a digest in its place. */
  key?: string;
}

const DIGEST_MARK: string = '#';
const PREFIX_BYTES_MAX: number = 100;

export class Entries<Value> {
  readonly #collection: Collection<Entry<Value>>;
  readonly #prefix: string;
  readonly #transcoder: Transcoder | undefined;
  readonly #writing: UpsertOptions;

  /** Entries of different groups never meet. */
  constructor(
    collection: Collection,
    group: string,
    durable: boolean | undefined,
    transcoder?: Transcoder,
  ) {
    if (routeOf(collection) === undefined)
      throw invalid('the first argument', 'a collection', collection);
    this.#collection = collection;
    this.#prefix = `${group.includes(':') ? digestOf(group) : shortened(group, PREFIX_BYTES_MAX)}:`;
    this.#transcoder = transcoder;
    this.#writing = { durable, transcoder, waitIfBusy: true };
  }

  async get(key: string): Promise<Value | undefined> {
    const entry = await this.#entryAt(key);
    return hasEnded(entry?.expires) ? undefined : entry?.value;
  }

  /** An undefined `expires` is never. */
  async set(key: string, value: Value, expires: number | undefined): Promise<void> {
    const id = this.#idOf(key);
    const entry = { value, ...lifeOf(expires), ...(id !== this.#prefix + key && { key }) };
    await this.#collection.upsert(id, entry, { ...this.#writing, expiry: expiryFor(entry) });
  }

  /** Gives an entry a new value and a new end, as one step. It gives false if there is none, or `change` gives undefined. */
  async renew(
    key: string,
    change: (value: Value) => Value | undefined,
    expires: number | undefined,
  ): Promise<boolean> {
    const life = lifeOf(expires);
    const renewed = ({ expires: before, ...entry }: Entry<Value>): Entry<Value> => {
      const value = hasEnded(before) ? undefined : change(entry.value);
      if (value === undefined) throw new DocumentNotFoundError('there is no such entry');
      return { ...entry, value, ...life };
    };
    try {
      await this.#collection.update(this.#idOf(key), renewed, {
        ...this.#writing,
        expiry: expiryFor(life),
      });
      return true;
    } catch (error) {
      if (error instanceof DocumentNotFoundError) return false;
      throw error;
    }
  }

  /** Whether there was such an entry. */
  async delete(key: string): Promise<boolean> {
    // The read does not see a write that is still under way, which the removal waits for.
    const [entry, removal] = await Promise.all([
      this.#entryAt(key),
      this.#collection.remove(this.#idOf(key), { ...this.#writing, throwIfMissing: false }),
    ]);
    return removal !== undefined && !hasEnded(entry?.expires);
  }

  async clear(): Promise<void> {
    await this.#collection.removeAll({ prefix: this.#prefix, durable: this.#writing.durable });
  }

  async *all(): AsyncGenerator<[key: string, value: Value], void> {
    const prefix = this.#prefix;
    for await (const { id, content } of this.#collection.scan({
      prefix,
      transcoder: this.#transcoder,
    })) {
      if (!hasEnded(content.expires)) yield [content.key ?? id.slice(prefix.length), content.value];
    }
  }

  async #entryAt(key: string): Promise<Entry<Value> | undefined> {
    const options = { transcoder: this.#transcoder, throwIfMissing: false };
    return (await this.#collection.get(this.#idOf(key), options))?.content;
  }

  #idOf(key: string): string {
    if (typeof key !== 'string') throw invalid('a key', 'a string', key);
    return this.#prefix + shortened(key, KEY_BYTES_MAX - Buffer.byteLength(this.#prefix));
  }
}

function shortened(text: string, bytesMax: number): string {
  const isFit =
    text.isWellFormed() && Buffer.byteLength(text) <= bytesMax && !text.startsWith(DIGEST_MARK);
  return isFit ? text : digestOf(text);
}

function digestOf(text: string): string {
  return DIGEST_MARK + createHash('sha256').update(text, 'utf16le').digest('base64url');
}

/** An end that no document's expiry could hold counts as never. */
function lifeOf(expires: number | undefined): { expires?: number } {
  if (Number.isNaN(expires)) throw invalid('a lifetime', 'a number of milliseconds', expires);
  return expires === undefined || expires / 1000 >= EXPIRY_MAX - 1
    ? {}
    : { expires: Math.max(0, expires) };
}

/** A document never goes before its entry has ended. */
function expiryFor({ expires }: { expires?: number }): Date | 0 {
  return expires === undefined ? 0 : new Date(Math.max(expires, Date.now()) + 1000);
}

function hasEnded(expires: number | undefined): boolean {
  return expires !== undefined && Date.now() > expires;
}
