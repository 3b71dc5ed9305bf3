import {
  Datatype,
  readRecordHeader,
  RecordHeader,
  writeValueLength,
} from '../../../format/record.js';
import {
  decodeXattrs,
  inflateBody,
  NO_XATTRS,
  type Xattrs,
  xattrSectionEnd,
} from '../../../format/value.js';

const NO_BYTES: Buffer = Buffer.alloc(0);

/** A record in a buffer that the next read may reuse. Copy whatever must last. */
export class StoredRecord extends RecordHeader {
  bytes: Buffer = NO_BYTES;
  at: number = 0;

  get end(): number {
    return this.at + this.length;
  }

  get bodyStart(): number {
    const start = this.at + this.valueOffset;
    return this.#hasXattrs ? xattrSectionEnd(this.bytes, start, this.end)! : start;
  }

  get body(): Buffer {
    return this.bytes.subarray(this.bodyStart, this.end);
  }

  get xattrs(): Xattrs {
    return this.#hasXattrs ? this.#decodeXattrs()! : NO_XATTRS;
  }

  /** Takes a record that has been checked and unpacked before. */
  load(bytes: Buffer, at: number): this {
    this.bytes = bytes;
    this.at = at;
    readRecordHeader(bytes, at, this);
    return this;
  }

  /**
   * Readies a record whose checksums hold, and returns false if its value is malformed all the
   * same. A compressed one moves to a new buffer with its body inflated. Its length is then the
   * inflated one, while its datatype still says how it is stored.
   */
  unpack(): boolean {
    if (this.#hasXattrs && this.#decodeXattrs() === undefined) return false;
    if ((this.datatype & Datatype.Snappy) === 0) return true;
    const body = inflateBody(this.body);
    if (body === undefined) return false;
    const inflated = Buffer.concat([this.bytes.subarray(this.at, this.bodyStart), body]);
    writeValueLength(inflated, 0, inflated.length - this.valueOffset);
    this.load(inflated, 0);
    return true;
  }

  get #hasXattrs(): boolean {
    return (this.datatype & Datatype.Xattr) !== 0;
  }

  #decodeXattrs(): Xattrs | undefined {
    const start = this.at + this.valueOffset;
    const end = xattrSectionEnd(this.bytes, start, this.end);
    return end === undefined ? undefined : decodeXattrs(this.bytes.subarray(start, end));
  }
}
