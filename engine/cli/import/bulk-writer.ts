/**
 * Keeps many writes in flight, so that they share the log's system calls, and bounds them by
 * number and by size. The store applies writes to a key in call order, so the last record wins.
 */
import { restoreDocument } from '../../api/bulk.js';
import type { Bucket, Collection } from '../../index.js';
import { ensureCollection, formatCollectionPath } from '../collection-path.js';
import type { ExportEntry, RawDocument } from '../export-line.js';

const IN_FLIGHT_MAX: number = 1024;
const IN_FLIGHT_BYTES_MAX: number = 16 * 1024 * 1024;

/** Counts acknowledged writes only. */
export interface Tally {
  documents: number;
  overwritten: number;
  bytes: number;
}

export class BulkWriter {
  readonly #bucket: Bucket;
  readonly #tally: Tally;
  readonly #collections: Map<string, Collection> = new Map();
  #inFlight: Promise<void>[] = [];
  #inFlightBytes: number = 0;
  #failure: unknown;

  constructor(bucket: Bucket, tally: Tally) {
    this.#bucket = bucket;
    this.#tally = tally;
  }

  /** Resolves when there is room for the next entry, which may be before this one is written. */
  async write({ collection: path, document }: ExportEntry): Promise<void> {
    const name = formatCollectionPath(path);
    let collection = this.#collections.get(name);
    if (collection === undefined) {
      collection = await ensureCollection(this.#bucket, path);
      this.#collections.set(name, collection);
    }
    if (document === undefined) return;

    this.#inFlight.push(this.#upsert(collection, document));
    this.#inFlightBytes += document.body.length;
    for (const text of document.xattrs.values()) this.#inFlightBytes += text.length;
    if (this.#inFlight.length >= IN_FLIGHT_MAX || this.#inFlightBytes >= IN_FLIGHT_BYTES_MAX) {
      await this.drain();
    }
  }

  /** Waits for every write in flight, then throws the first failure, if there was one. */
  async drain(): Promise<void> {
    await Promise.all(this.#inFlight);
    this.#inFlight = [];
    this.#inFlightBytes = 0;
    if (this.#failure !== undefined) throw this.#failure;
  }

  async #upsert(collection: Collection, document: RawDocument): Promise<void> {
    try {
      const { created } = await restoreDocument(collection, document);
      this.#tally.documents++;
      this.#tally.bytes += document.body.length;
      if (!created) this.#tally.overwritten++;
    } catch (error) {
      this.#failure ??= error;
    }
  }
}
