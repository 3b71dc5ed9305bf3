/** Documents that are taken from the store as they are stored, so that another thread can decode them. */
import type { Codebook } from '../../format/codec/codebook.js';
import type { StoredRecord } from '../store/index.js';

/** A call that could give more documents stops once it has this much. */
const FULL_BYTES: number = 1024 * 1024;

/** A record's value, with what it takes to read that. */
export class Undecoded {
  readonly value: Buffer;
  readonly flags: number;
  readonly datatype: number;
  readonly coding: number;
  readonly codebook: Codebook | undefined;

  constructor(
    value: Buffer,
    flags: number,
    datatype: number,
    coding: number,
    codebook: Codebook | undefined,
  ) {
    this.value = value;
    this.flags = flags;
    this.datatype = datatype;
    this.coding = coding;
    this.codebook = codebook;
  }
}

/** Stands in for a transcoder during one call, whose documents then have an `Undecoded` as their content. */
export class Deferral {
  #bytes: number = 0;

  get isFull(): boolean {
    return this.#bytes >= FULL_BYTES;
  }

  take(record: StoredRecord): Undecoded {
    const { flags, datatype, coding, valueAt, valueLength } = record;
    const stored = record.value!.subarray(valueAt, valueAt + valueLength);
    const value = record.value === record.bytes ? Buffer.from(stored) : stored;
    this.#bytes += valueLength;
    return new Undecoded(value, flags, datatype, coding, record.codebookInUse);
  }
}
