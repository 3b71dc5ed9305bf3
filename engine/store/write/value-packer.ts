/** Chooses how a record holds its body: by shape, against a dictionary, with Snappy, or as it is. */
import type { Codebook, Codebooks, Packed } from '../../../format/codec/codebook.js';
import { Coding, Datatype, type RecordHeader } from '../../../format/record.js';
import {
  checkBodySize,
  COMPRESSED_BODY_BYTES_MIN,
  compressBody,
  COMPRESSION_RATIO_MIN,
} from '../../../format/value.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import type { CollectionName, LiveCatalog } from '../catalog/catalog.js';
import { parsedJson } from '../read/stored-record.js';
import type { CodebookTrainer } from './codebook-trainer.js';

/** A string is stored as UTF-8. */
export interface EncodedValue {
  body: string | Buffer;
  flags: number;
  isJson: boolean;
  /** The body is valid JSON, and may be encoded by shape if that keeps its bytes. */
  isShapeable?: boolean;
  /** The body is what this codebook has made of the value. */
  shaped?: Packed & { codebook: Codebook };
}

/** Past this, Snappy's speed is worth more than a dictionary's head start. */
export const DICTIONARY_BODY_BYTES_MAX: number = 16 * 1024;

interface ValuePackerDeps {
  versions: Versions;
  catalog: LiveCatalog;
  codebooks: Codebooks;
  trainer: CodebookTrainer;
}

export class ValuePacker {
  readonly #deps: ValuePackerDeps;
  #newest: Map<number, Codebook> = new Map();
  #newestOf: object | undefined;

  constructor(deps: ValuePackerDeps) {
    this.#deps = deps;
  }

  /**
   * Encodes a value for a collection by shape. Undefined if that cannot be done, for whatever reason:
   * encoding the value as text and writing that then gives the error, if there is one.
   */
  shape(collection: CollectionName, value: unknown, flags: number): EncodedValue | undefined {
    return shapedValue(this.codebookOf(collection), value, flags);
  }

  /** The one that new documents get. Undefined too if there is no such collection. */
  codebookOf(collection: CollectionName): Codebook | undefined {
    try {
      return this.#newestFor(this.#deps.catalog.resolve(collection).id);
    } catch {
      return undefined;
    }
  }

  /** Gives the bytes to store, and says in the record how to read them. */
  pack(collectionId: number, key: string, value: EncodedValue, record: RecordHeader): Buffer {
    const { trainer } = this.#deps;
    const shaped =
      value.shaped ?? (value.isShapeable ? this.#shapeText(collectionId, value.body) : undefined);
    record.flags = value.flags;
    if (value.isJson) record.datatype |= Datatype.Json;
    // The collection may have been dropped and made again since the value was encoded.
    if (shaped?.codebook.stored.collectionId === collectionId) {
      if (trainer.note(collectionId, key, shaped.codebook, shaped.bytes.length, shaped.textBytes)) {
        trainer.sample(collectionId, Buffer.from(textOf(value)), true);
      }
      return coded(record, Coding.Shaped, shaped.codebook, shaped.bytes, shaped.textBytes);
    }

    const body = textOf(value);
    checkBodySize(body);
    if ((value.isJson || typeof body === 'string') && body.length <= DICTIONARY_BODY_BYTES_MAX) {
      const codebook = this.#newestFor(collectionId);
      const packed = codebook?.pack(body);
      const textBytes = packed?.textBytes ?? body.length;
      if (trainer.note(collectionId, key, codebook, packed?.bytes.length ?? textBytes, textBytes)) {
        trainer.sample(
          collectionId,
          Buffer.from(body),
          value.isShapeable === true && codebook === undefined,
        );
      }
      if (packed !== undefined && packed.bytes.length * COMPRESSION_RATIO_MIN <= textBytes) {
        return coded(record, Coding.Dictionary, codebook!, packed.bytes, textBytes);
      }
    }
    const plain = typeof body === 'string' ? Buffer.from(body) : body;
    const compressed = compressBody(plain, typeof body === 'string');
    if (compressed !== undefined) record.datatype |= Datatype.Snappy;
    return compressed ?? plain;
  }

  /** For a value that was made into text first: an instance of a class, or one that came before the codebook. */
  #shapeText(collectionId: number, body: string | Buffer): EncodedValue['shaped'] {
    const codebook = this.#newestFor(collectionId);
    if (codebook === undefined || body.length > DICTIONARY_BODY_BYTES_MAX) return undefined;
    const text = body.toString();
    const value: unknown = JSON.parse(text);
    const packed = codebook.shape(value);
    return packed && JSON.stringify(value) === text ? { ...packed, codebook } : undefined;
  }

  /** Invariant: a codebook is in both copies of the manifest before any record needs it. */
  #newestFor(collectionId: number): Codebook | undefined {
    const { versions, codebooks } = this.#deps;
    const { codebooks: saved } = versions.saved;
    if (saved !== this.#newestOf) {
      this.#newestOf = saved;
      this.#newest = new Map();
      for (const stored of saved) {
        const codebook = codebooks.get(stored.number);
        if (codebook?.stored === stored) this.#newest.set(stored.collectionId, codebook);
      }
    }
    return this.#newest.get(collectionId);
  }
}

export function shapedValue(
  codebook: Codebook | undefined,
  value: unknown,
  flags: number,
): EncodedValue | undefined {
  try {
    const packed = codebook?.shape(value);
    if (packed === undefined) return undefined;
    const { bytes, textBytes } = packed;
    return { body: bytes, flags, isJson: true, shaped: { bytes, textBytes, codebook: codebook! } };
  } catch {
    return undefined;
  }
}

/** What `StoredRecord.json` will give for the value. */
export function jsonOf({ body, isJson, shaped }: EncodedValue): unknown {
  if (shaped !== undefined) return shaped.codebook.unshape(shaped.bytes, 0, shaped.bytes.length);
  return isJson ? parsedJson(body) : undefined;
}

export function textOf(value: EncodedValue): string | Buffer {
  return value.shaped === undefined ? value.body : JSON.stringify(jsonOf(value));
}

/** The datatype's Snappy bit says that a body of 1 KiB or more is stored compressed, by whatever means. */
function coded(
  record: RecordHeader,
  coding: number,
  codebook: Codebook,
  bytes: Buffer,
  textBytes: number,
): Buffer {
  record.coding = coding;
  record.codebook = codebook.stored.number;
  if (textBytes >= COMPRESSED_BODY_BYTES_MIN && bytes.length * COMPRESSION_RATIO_MIN <= textBytes)
    record.datatype |= Datatype.Snappy;
  return bytes;
}
