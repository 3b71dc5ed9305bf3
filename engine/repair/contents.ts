/** Gets from a record that has been seen to what a reader would be given. */
import { Codebooks } from '../../format/codec/codebook.js';
import type { StoredCodebook } from '../../format/manifest.js';
import { CorruptionError } from '../../format/storage-errors.js';
import type { Xattrs } from '../../format/value.js';
import { StoredRecord } from '../store/index.js';
import type { ApartValues } from './apart-values.js';
import type { FileFindings } from './findings.js';
import type { KnownCollections } from './known-collections.js';
import type { SeenRecord } from './sighting.js';

/** Its buffers may be the record's. */
export interface Content {
  body: Buffer;
  xattrs: Xattrs;
}

export class Contents {
  /** The numbers of the codebooks that the records so far have needed. */
  readonly usedCodebooks: Set<number> = new Set();
  readonly #apart: ApartValues;
  readonly #collections: KnownCollections;
  readonly #record: StoredRecord;

  constructor(apart: ApartValues, codebooks: StoredCodebook[], collections: KnownCollections) {
    this.#apart = apart;
    this.#collections = collections;
    this.#record = new StoredRecord({ codebooks: new Codebooks(() => codebooks) });
  }

  /** Undefined if the value is damaged or malformed, or its collection has been dropped. */
  async of(seen: SeenRecord, findings: FileFindings): Promise<Content | undefined> {
    const { header } = seen;
    const value = header.isInValueFile ? await this.#apart.read(seen, findings) : seen.value;
    // A collection's codebooks go with it, and its records may stay for longer.
    if (value === undefined || this.#collections.isDropped(header.collectionId)) return undefined;
    this.usedCodebooks.add(header.codebook);
    const record = Object.assign(this.#record, header);
    record.value = value;
    try {
      return { body: record.body, xattrs: record.xattrs };
    } catch (error) {
      if (!(error instanceof CorruptionError)) throw error;
      return void findings.damagedRecord(seen.file, seen.offset, header.length, error.reason);
    }
  }
}
