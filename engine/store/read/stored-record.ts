import type { Codebook } from '../../../format/codec/codebook.js';
import {
  Coding,
  Datatype,
  readRecordHeader,
  RecordHeader,
  wholeRecord,
} from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import {
  decodeXattrs,
  inflateBody,
  NO_XATTRS,
  type Xattrs,
  xattrSectionEnd,
} from '../../../format/value.js';

const NO_BYTES: Buffer = Buffer.alloc(0);

const MALFORMED: string = 'malformed value';
const NO_CODEBOOK: string = 'its codebook is missing';

/** Whether it is of a value whose checksum holds. No scrub finds that, and other copies have the same bytes. */
export function isMalformed({ reason }: CorruptionError): boolean {
  return reason === MALFORMED || reason === NO_CODEBOOK;
}

/** What it takes to decode a store's records. */
export interface Decoding {
  codebooks: { get(number: number): Codebook | undefined };
  /** Hears of a value that is malformed although its checksum holds, before the error is thrown. */
  onMalformed?(error: CorruptionError): void;
}

/** A record in a buffer that the next read may reuse. Copy whatever must last. */
export class StoredRecord extends RecordHeader {
  /** The head is at `bytes[at]`. */
  bytes: Buffer = NO_BYTES;
  at: number = 0;
  /** How far the read that gave the head has filled `bytes`. */
  filledTo: number = 0;
  /** Where it was read from, for errors. */
  path: string = '';
  offset: number = 0;
  /** Undefined until the value has been read and checked. It is then at `value[valueAt]`. */
  value: Buffer | undefined;
  valueAt: number = 0;
  readonly decoding: Decoding;

  constructor(decoding: Decoding) {
    super();
    this.decoding = decoding;
  }

  get keyAt(): number {
    return this.at + this.headerLength;
  }

  get key(): string {
    return this.bytes.toString('utf8', this.keyAt, this.at + this.headLength);
  }

  /** Whether the value came with the head. */
  get isWhole(): boolean {
    return !this.isApart && this.at + this.length <= this.filledTo;
  }

  /** Whether each call of `body` gives a buffer that nothing else will change. */
  get hasOwnBody(): boolean {
    return this.value !== this.bytes || this.#isPacked;
  }

  /** The codebook that it takes to read the body, if it takes one. */
  get codebookInUse(): Codebook | undefined {
    const usesOne = this.coding === Coding.Shaped || this.coding === Coding.Dictionary;
    return usesOne ? this.#codebook : undefined;
  }

  /** Never compressed. It is worked out anew for each call. */
  get body(): Buffer {
    if (this.coding === Coding.Shaped) return Buffer.from(JSON.stringify(this.unshape()));
    const value = this.value!;
    const [start, end] = [this.#bodyAt, this.valueAt + this.valueLength];
    if (this.coding === Coding.Dictionary)
      return this.#codebook.unpack(value, start, end) ?? this.#malformed();
    const stored = start === 0 && end === value.length ? value : value.subarray(start, end);
    return this.#isPacked ? (inflateBody(stored) ?? this.#malformed()) : stored;
  }

  get xattrs(): Xattrs {
    if ((this.datatype & Datatype.Xattr) === 0) return NO_XATTRS;
    return decodeXattrs(this.value!.subarray(this.valueAt, this.#bodyAt)) ?? this.#malformed();
  }

  /** The content of a body that is encoded by shape. */
  unshape(): unknown {
    const content = this.#codebook.unshape(
      this.value!,
      this.#bodyAt,
      this.valueAt + this.valueLength,
    );
    return content === undefined ? this.#malformed() : content;
  }

  /** The body as parsed JSON, or undefined if it is not JSON. */
  json(): unknown {
    if (this.coding === Coding.Shaped) return this.unshape();
    return (this.datatype & Datatype.Json) === 0 ? undefined : parsedJson(this.body);
  }

  /** The record with its value, which must have been read, in a buffer of its own. */
  wholeCopy(): Buffer {
    if (this.isWhole) return Buffer.from(this.bytes.subarray(this.at, this.at + this.length));
    const value = this.value!.subarray(this.valueAt, this.valueAt + this.valueLength);
    return wholeRecord(this, this.bytes.subarray(this.keyAt), value);
  }

  /** Takes a record that has been checked before, with its value unless that lies apart. */
  load(bytes: Buffer, at: number): this {
    readRecordHeader(bytes, at, this);
    this.placeHead(bytes, at, at + this.length);
    if (this.isApart) return this;
    this.value = bytes;
    this.valueAt = at + this.headLength;
    return this;
  }

  placeHead(bytes: Buffer, at: number, filledTo: number): void {
    this.bytes = bytes;
    this.at = at;
    this.filledTo = filledTo;
    this.value = undefined;
  }

  /** Takes the value at `bytes[at]` unless it is damaged. By default it is the one that came with the head. */
  takeValue(bytes: Buffer = this.bytes, at: number = this.at + this.headLength): boolean {
    if (!this.matchesValue(bytes, at)) return false;
    this.value = bytes;
    this.valueAt = at;
    return true;
  }

  /** Takes a value from elsewhere in the place of a damaged one, which no longer counts as having come with the head. */
  takeMendedValue(value: Buffer): boolean {
    this.filledTo = this.at + this.headLength;
    return this.takeValue(value, 0);
  }

  /** The record in a buffer of its own, with a body that takes no codebook or Snappy to read. */
  unpacked(): Buffer {
    const header = Object.assign(new RecordHeader(), this, { coding: Coding.Unpacked });
    const value = Buffer.concat([this.value!.subarray(this.valueAt, this.#bodyAt), this.body]);
    return wholeRecord(header, this.bytes.subarray(this.keyAt), value);
  }

  damage(reason: string): CorruptionError {
    return new CorruptionError(this.path, this.offset, reason);
  }

  get #isPacked(): boolean {
    return this.coding === Coding.Plain
      ? (this.datatype & Datatype.Snappy) !== 0
      : this.coding !== Coding.Unpacked;
  }

  get #bodyAt(): number {
    const { valueAt } = this;
    if ((this.datatype & Datatype.Xattr) === 0) return valueAt;
    return xattrSectionEnd(this.value!, valueAt, valueAt + this.valueLength) ?? this.#malformed();
  }

  get #codebook(): Codebook {
    const codebook = this.decoding.codebooks.get(this.codebook);
    return codebook?.stored.collectionId === this.collectionId
      ? codebook
      : this.#malformed(NO_CODEBOOK);
  }

  #malformed(reason: string = MALFORMED): never {
    const error = this.damage(reason);
    this.decoding.onMalformed?.(error);
    throw error;
  }
}

/** Undefined for text that only claims to be JSON, which a client of the server can store. */
export function parsedJson(text: string | Buffer): unknown {
  try {
    return JSON.parse(text.toString());
  } catch {
    return undefined;
  }
}
