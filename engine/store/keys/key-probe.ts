import { InvalidArgumentError } from '../../../format/errors.js';
import { KEY_BYTES_MAX } from '../../../format/limits.js';

const PROBE_BYTES: number = 256;

/**
 * A key in the form that key tables compare: its UTF-8 bytes padded with zeros to whole words, and
 * their hash. A probe is reused for key after key. It is private to the object that fills it, which
 * passes it on as an argument.
 */
export class KeyProbe {
  readonly words: Int32Array = new Int32Array(PROBE_BYTES / 4);
  readonly bytes: Buffer = Buffer.from(this.words.buffer);
  readonly seed: number;
  collectionId: number = 0;
  length: number = 0;
  hash: number = 0;

  /** A secret seed keeps whoever chooses the keys from choosing ones that collide. */
  constructor(seed: number) {
    this.seed = seed;
  }

  setText(collectionId: number, key: string): this {
    checkKeyType(key);
    const { bytes } = this;
    let length = key.length;
    let allBits = length > KEY_BYTES_MAX ? 0x80 : 0;
    for (let index = 0; index < length && allBits < 0x80; index++) {
      const unit = key.charCodeAt(index);
      allBits |= unit;
      bytes[index] = unit;
    }
    if (allBits >= 0x80) {
      checkKey(key);
      length = bytes.write(key);
    }
    return this.#finish(collectionId, length);
  }

  setBytes(collectionId: number, source: Buffer, at: number, length: number): this {
    for (let index = 0; index < length; index++) this.bytes[index] = source[at + index]!;
    return this.#finish(collectionId, length);
  }

  /** Whether `source` has this key's bytes at `at`. */
  isAt(source: Buffer, at: number): boolean {
    for (let index = 0; index < this.length; index++) {
      if (source[at + index] !== this.bytes[index]) return false;
    }
    return true;
  }

  copyTo(target: Buffer, at: number): void {
    for (let index = 0; index < this.length; index++) target[at + index] = this.bytes[index]!;
  }

  #finish(collectionId: number, length: number): this {
    this.bytes[length] = this.bytes[length + 1] = this.bytes[length + 2] = 0;
    this.collectionId = collectionId;
    this.length = length;
    this.hash = hashKey(this.seed, collectionId, this.words, 0, length);
    return this;
  }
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

export function wordsFor(keyLength: number): number {
  return (keyLength + 3) >> 2;
}

export function hashKey(
  seed: number,
  collectionId: number,
  words: Int32Array,
  start: number,
  keyLength: number,
): number {
  let hash = mix(seed ^ collectionId) ^ keyLength;
  const end = start + wordsFor(keyLength);
  for (let index = start; index < end; index++) hash = mix(hash ^ words[index]!);
  return hash;
}

function mix(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x7feb352d);
  const twice = Math.imul(once ^ (once >>> 15), 0x846ca68b);
  return twice ^ (twice >>> 16);
}
