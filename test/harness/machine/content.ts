interface Backing {
  bytes: Buffer;
  /** Bytes from here on are zeros that no version uses. */
  used: number;
}

/**
 * One version of a file's bytes, which never changes. A version that only appends shares the memory
 * of the one before, so keeping every version of a log costs about as much as keeping the last.
 */
export class Content {
  static readonly EMPTY: Content = Content.of(Buffer.alloc(0));
  readonly length: number;
  readonly #backing: Backing;

  /** Takes `bytes` over. */
  static of(bytes: Buffer): Content {
    return new Content({ bytes, used: bytes.length }, bytes.length);
  }

  private constructor(backing: Backing, length: number) {
    this.#backing = backing;
    this.length = length;
  }

  /** To be read only. */
  get bytes(): Buffer {
    return this.#backing.bytes.subarray(0, this.length);
  }

  written(position: number, bytes: Buffer): Content {
    const length = Math.max(this.length, position + bytes.length);
    let backing = this.#backing;
    const isAppend = position >= this.length && backing.used === this.length;
    if (!isAppend || length > backing.bytes.length) {
      backing = { bytes: Buffer.allocUnsafe(2 * length).fill(0), used: 0 };
      backing.bytes.set(this.bytes);
    }
    backing.bytes.set(bytes, position);
    backing.used = length;
    return new Content(backing, length);
  }

  resized(length: number): Content {
    if (length === this.length) return this;
    if (length < this.length) return new Content(this.#backing, length);
    return this.written(length, Content.EMPTY.bytes);
  }
}
