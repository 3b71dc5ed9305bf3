/** What a scan selects, under the SDK's names. */
import { KEY_BYTES_MAX } from '../../format/limits.js';
import type { Selection } from '../scan/document-walk.js';
import type { Bound, KeyRange } from '../store/index.js';
import { checkBoolean, checkInteger, invalid } from './arguments.js';
import { type NamesOf, type OptionsCheck, optionsCheck } from './option-names.js';
import { type MutationResult, MutationToken } from './results.js';

/** One end of a range. */
export class ScanTerm {
  term: string;
  /** Leaves out the key that equals the term. */
  exclusive?: boolean;

  constructor(term: string, exclusive?: boolean) {
    this.term = term;
    this.exclusive = exclusive;
  }
}

/** The keys from `start` up to `end`, by their UTF-8 bytes. An end that is left out is open. */
export class RangeScan {
  start?: ScanTerm;
  end?: ScanTerm;

  constructor(start?: ScanTerm, end?: ScanTerm) {
    this.start = start;
    this.end = end;
  }

  getScanType(): string {
    return 'range_scan';
  }
}

export class PrefixScan {
  prefix: string;

  constructor(prefix: string) {
    this.prefix = prefix;
  }

  getScanType(): string {
    return 'prefix_scan';
  }
}

/** Up to `limit` keys at random. With the same seed, the same keys give the same sample. */
export class SamplingScan {
  limit: number;
  seed?: number;

  constructor(limit: number, seed?: number) {
    this.limit = limit;
    this.seed = seed;
  }

  getScanType(): string {
    return 'sampling_scan';
  }
}

export type ScanType = RangeScan | PrefixScan | SamplingScan;

type TokenSource = MutationToken | MutationResult | undefined;

/** The writes that a scan must see. A scan here sees every acknowledged write without it. */
export class MutationState {
  readonly #buckets: Map<string, Record<number, [seqno: number, uuid: string]>> = new Map();

  constructor(...tokens: TokenSource[]) {
    this.add(...tokens);
  }

  /** Takes tokens, or the results that hold them. */
  add(...tokens: TokenSource[]): void {
    for (const source of tokens) {
      if (source === undefined || source === null) continue;
      const token = source instanceof MutationToken ? source : source.token;
      if (!(token instanceof MutationToken)) throw invalid('a token', 'a MutationToken', source);
      const { bucket_name, partition_id, partition_uuid, sequence_number } = token.toJSON();
      const vbuckets = this.#buckets.get(bucket_name) ?? {};
      const seqno = Number(sequence_number);
      if (seqno > (vbuckets[partition_id]?.[0] ?? -1)) {
        vbuckets[partition_id] = [seqno, partition_uuid];
      }
      this.#buckets.set(bucket_name, vbuckets);
    }
  }

  /** The highest seqno and its uuid, by bucket and vBucket. */
  toJSON(): Record<string, Record<number, [seqno: number, uuid: string]>> {
    return structuredClone(Object.fromEntries(this.#buckets));
  }
}

/** No UTF-8 has this byte, so it sorts after whatever may follow a prefix. */
const BEYOND: number = 0xff;
const EVERY_KEY: KeyRange = {
  lower: { key: Buffer.alloc(0), isExclusive: false },
  upper: { key: Buffer.of(BEYOND), isExclusive: false },
};

const checkTermNames: OptionsCheck = optionsCheck('a ScanTerm', {
  term: true,
  exclusive: true,
} satisfies NamesOf<ScanTerm>);

/** @internal */
export function selectionOf(type: ScanType, randomSeed: () => number): Selection {
  if (type instanceof RangeScan) {
    const lower = boundOf('start', type.start) ?? EVERY_KEY.lower;
    return { range: { lower, upper: boundOf('end', type.end) ?? EVERY_KEY.upper } };
  }
  if (type instanceof PrefixScan) {
    const lower = { key: termOf('the prefix', type.prefix), isExclusive: false };
    const key = Buffer.concat([lower.key, Buffer.of(BEYOND)]);
    return { range: { lower, upper: { key, isExclusive: false } } };
  }
  if (type instanceof SamplingScan) {
    const size = checkInteger("a sample's limit", type.limit, 1, Number.MAX_SAFE_INTEGER);
    const seed = checkInteger('the seed', type.seed ?? randomSeed(), 0, Number.MAX_SAFE_INTEGER);
    return {
      range: EVERY_KEY,
      sample: { size, seed: seed ^ Math.imul(seed / 2 ** 32, 0x9e3779b1) },
    };
  }
  throw invalid(
    'the scan type',
    'a plain object, a RangeScan, a PrefixScan or a SamplingScan',
    type,
  );
}

function boundOf(name: string, term: ScanTerm | undefined): Bound | undefined {
  if (term === undefined || term === null) return undefined;
  if (typeof term !== 'object') throw invalid(name, 'a ScanTerm', term);
  checkTermNames(term);
  return {
    key: termOf(`the ${name} term`, term.term),
    isExclusive: checkBoolean('exclusive', term.exclusive, false),
  };
}

/** Bytes past the first one that no key has cannot change how a term compares with a key. */
export function termOf(name: string, text: string): Buffer {
  if (typeof text !== 'string' || !text.isWellFormed()) {
    throw invalid(name, 'a string with no lone surrogate', text);
  }
  return Buffer.from(text.slice(0, KEY_BYTES_MAX + 1)).subarray(0, KEY_BYTES_MAX + 1);
}
