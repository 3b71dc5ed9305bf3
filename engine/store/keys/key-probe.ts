import { InvalidArgumentError } from '../../../format/errors.js';
import { copyBytes } from '../../../format/integers.js';
import { hashKey } from '../../../format/key-hash.js';
import { KEY_BYTES_MAX } from '../../../format/limits.js';
import type { RecordHeader } from '../../../format/record.js';

/**
 * A key's UTF-8 bytes and their hash. A probe is reused for key after key. It is private to the
 * object that fills it, which passes it on as an argument.
 */
export class KeyProbe {
  readonly bytes: Buffer = Buffer.alloc(KEY_BYTES_MAX);
  readonly seed: number;
  collectionId: number = 0;
  length: number = 0;
  hash: number = 0;

  constructor(seed: number) {
    this.seed = seed;
  }

  /** Throws unless `key` is a valid key. */
  setText(collectionId: number, key: string): this {
    return this.#finish(collectionId, writeKey(key, this.bytes));
  }

  setBytes(collectionId: number, source: Buffer, at: number, length: number): this {
    return this.#finish(collectionId, copyBytes(source, at, length, this.bytes, 0));
  }

  /** Whether this is the key of the record at `bytes[at]`. */
  isKeyOf(
    { collectionId, headerLength, keyLength }: RecordHeader,
    bytes: Buffer,
    at: number,
  ): boolean {
    if (keyLength !== this.length || collectionId !== this.collectionId) return false;
    const keyAt = at + headerLength;
    for (let index = 0; index < keyLength; index++) {
      if (bytes[keyAt + index] !== this.bytes[index]) return false;
    }
    return true;
  }

  /** For work that goes on after an `await`. */
  copy(): KeyProbe {
    return new KeyProbe(this.seed).setBytes(this.collectionId, this.bytes, 0, this.length);
  }

  #finish(collectionId: number, length: number): this {
    this.collectionId = collectionId;
    this.length = length;
    this.hash = hashKey(this.seed, collectionId, this.bytes, 0, length);
    return this;
  }
}

/** Writes a key's UTF-8 to the start of `bytes`, and returns its length. Throws unless it is valid. */
export function writeKey(key: string, bytes: Buffer): number {
  checkKeyType(key);
  const { length } = key;
  let allBits = length > KEY_BYTES_MAX ? 0x80 : 0;
  for (let index = 0; index < length && allBits < 0x80; index++) {
    const unit = key.charCodeAt(index);
    allBits |= unit;
    bytes[index] = unit;
  }
  if (allBits < 0x80) return length;
  checkKey(key);
  return bytes.write(key);
}

function checkKeyType(key: unknown): void {
  if (typeof key !== 'string') {
    throw new InvalidArgumentError(
      `a key must be a string, not ${key === null ? 'null' : typeof key}`,
    );
  }
  if (key === '') throw new InvalidArgumentError('a key must not be empty');
}

export function checkKey(key: string): void {
  checkKeyType(key);
  const length = Buffer.byteLength(key);
  if (length > KEY_BYTES_MAX) {
    throw new InvalidArgumentError(
      `a key may have at most ${KEY_BYTES_MAX} bytes of UTF-8, and this one has ${length}`,
    );
  }
  if (!key.isWellFormed()) {
    throw new InvalidArgumentError(
      'a key must not contain a lone surrogate, which UTF-8 cannot hold',
    );
  }
}
