/**
 * A codebook is what one collection's documents have in common: their usual shapes, and a dictionary
 * of text that recurs. It never changes, and each record names the one that it was packed with.
 */
import type { StoredCodebook } from '../manifest.js';
import { compressedBytesAtMost, Dictionary, PACKABLE_BYTES_MAX, Scratch } from './dictionary.js';
import { ShapeDecoder } from './shape-decoder.js';
import { NOT_SHAPEABLE, ShapeEncoder } from './shape-encoder.js';

/** A body as a record stores it. */
export interface Packed {
  bytes: Buffer;
  /** The body has this many bytes as text, or if it is encoded by shape at least this many. */
  textBytes: number;
}

/** So many codebooks that are no longer listed stay in memory, for reads that were under way. */
const UNLISTED_MAX: number = 32;
const POOL_BYTES: number = 128 * 1024;

// A getter may read a document while a value is being encoded, so each use has its own scratch.
const shaping: Scratch = new Scratch(PACKABLE_BYTES_MAX);
const packing: Scratch = new Scratch(PACKABLE_BYTES_MAX);
const inflated: Scratch = new Scratch(PACKABLE_BYTES_MAX);
let isShaping: boolean = false;
/** Packed bodies are cut from it, and their bytes are never used again. */
let pool: Buffer = Buffer.alloc(0);
let poolUsed: number = 0;

export class Codebook {
  readonly stored: StoredCodebook;
  readonly #dictionary: Dictionary;
  #encoder: ShapeEncoder | undefined;
  #decoder: ShapeDecoder | undefined;

  constructor(stored: StoredCodebook) {
    this.stored = stored;
    this.#dictionary = new Dictionary(stored.dictionary);
  }

  /** Undefined unless `value` is plain data of a modest size. A getter may throw. */
  shape(value: unknown): Packed | undefined {
    const length = this.#encode(value);
    if (length === NOT_SHAPEABLE) return undefined;
    return { bytes: this.#compress(shaping, length), textBytes: this.#encoder!.jsonBytesMin };
  }

  /** What `shape` would go on to compress, in a buffer of its own. */
  shapeOnly(value: unknown): Buffer | undefined {
    const length = this.#encode(value);
    return length === NOT_SHAPEABLE ? undefined : Buffer.from(shaping.bytes.subarray(0, length));
  }

  /** Undefined if the body is too long. */
  pack(body: string | Buffer): Packed | undefined {
    if (body.length > PACKABLE_BYTES_MAX) return undefined;
    const textBytes =
      typeof body === 'string' ? packing.bytes.write(body) : body.copy(packing.bytes);
    // A text that was cut short has left less room than one character takes, so it ends past the limit.
    return textBytes > PACKABLE_BYTES_MAX
      ? undefined
      : { bytes: this.#compress(packing, textBytes), textBytes };
  }

  /** The reverse of `shape`. Undefined if the bytes are malformed. */
  unshape(bytes: Buffer, start: number, end: number): unknown {
    const length = this.#dictionary.inflate(bytes, start, end, inflated);
    this.#decoder ??= new ShapeDecoder(this.stored.shapes.map(({ names }) => names));
    return length === -1 ? undefined : this.#decoder.decode(inflated, length);
  }

  /** The reverse of `pack`, in a buffer of its own. Undefined if the bytes are malformed. */
  unpack(bytes: Buffer, start: number, end: number): Buffer | undefined {
    const length = this.#dictionary.inflate(bytes, start, end, inflated);
    return length === -1 ? undefined : Buffer.from(inflated.bytes.subarray(0, length));
  }

  #encode(value: unknown): number {
    // A getter is writing a document of its own.
    if (isShaping) return NOT_SHAPEABLE;
    this.#encoder ??= new ShapeEncoder(
      this.stored.shapes.map(({ names }) => names),
      shaping,
    );
    isShaping = true;
    try {
      return this.#encoder.encode(value);
    } finally {
      isShaping = false;
    }
  }

  #compress(body: Scratch, length: number): Buffer {
    if (poolUsed + compressedBytesAtMost(length) > pool.length) {
      pool = Buffer.allocUnsafeSlow(POOL_BYTES);
      poolUsed = 0;
    }
    const start = poolUsed;
    poolUsed = this.#dictionary.compress(body, length, pool, start);
    return pool.subarray(start, poolUsed);
  }
}

/** A store's codebooks, by number. */
export class Codebooks {
  readonly #listed: () => readonly StoredCodebook[];
  readonly #byNumber: Map<number, Codebook> = new Map();
  #known: readonly StoredCodebook[] = [];

  constructor(listed: () => readonly StoredCodebook[]) {
    this.#listed = listed;
  }

  get(number: number): Codebook | undefined {
    const listed = this.#listed();
    if (listed !== this.#known) this.#follow(listed);
    return this.#byNumber.get(number);
  }

  #follow(listed: readonly StoredCodebook[]): void {
    const byNumber = this.#byNumber;
    for (const stored of listed) {
      const known = byNumber.get(stored.number);
      // Set anew, so that the unlisted ones come first, in the order in which they went.
      byNumber.delete(stored.number);
      byNumber.set(stored.number, known?.stored === stored ? known : new Codebook(stored));
    }
    for (const number of byNumber.keys()) {
      if (byNumber.size > listed.length + UNLISTED_MAX) byNumber.delete(number);
    }
    this.#known = listed;
  }
}
