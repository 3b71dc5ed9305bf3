/** The keys and values that operations choose from. Keys are few, so that calls meet. */
import { BYTES_FLAGS, JSON_FLAGS } from '../../../engine/api/transcoders.js';
import { KEY_BYTES_MAX } from '../../../format/limits.js';
import { LARGE_VALUE_BYTES_MIN } from '../../../format/record.js';
import type { Key } from '../model/documents.js';
import { Random } from '../random.js';
import { styledDocument, STYLES } from './styles.js';

export const MAIN: Key = '_default._default/';
/** The only collection whose documents expire within a run. */
export const SESSIONS: Key = 'shop.sessions/';
/** Created and dropped as the workload goes. */
export const SCRATCH: Key = 'shop.scratch/';

export function numberedKeys(prefix: string, count: number): Key[] {
  return Array.from({ length: count }, (_, index) => `${prefix}:${index}`);
}

/** These have one hash under any seed, and one vBucket if their number divides 28. */
export const TWIN_IDS: readonly string[] = ['twin:0959', 'wwin:0959\0', 'vwin:0959\0\0'];

/** A few more documents than a collection needs before it gets a codebook. */
export function stockKeys(collection: Key): Key[] {
  return numberedKeys(`${collection}item`, 22);
}

export const SCRATCH_KEYS: readonly Key[] = numberedKeys(`${SCRATCH}doc`, 2);
export const DOCUMENT_KEYS: readonly Key[] = [
  ...numberedKeys(`${MAIN}doc`, 5),
  ...TWIN_IDS.map((id) => MAIN + id),
  `${MAIN}clé/€`,
  `${MAIN}${'k'.repeat(KEY_BYTES_MAX)}`,
  ...numberedKeys(`${SESSIONS}doc`, 4),
  ...SCRATCH_KEYS,
];

export const COUNTER_KEYS: readonly Key[] = [`${MAIN}counter`, `${SESSIONS}counter`];
export const LIST_KEY: Key = `${SESSIONS}list`;
export const MAP_KEY: Key = `${MAIN}map`;
export const SET_KEY: Key = `${MAIN}set`;
export const ALL_KEYS: readonly Key[] = [
  ...DOCUMENT_KEYS,
  ...COUNTER_KEYS,
  LIST_KEY,
  MAP_KEY,
  SET_KEY,
];

/**
 * Short lives end half way through a leap of the simulated clock, which comes only while no call is
 * under way. So the model never has to guess on which side of an expiry a call fell.
 */
export const LEAP_SECONDS: number = 7200;
const LONG_LIFE_SECONDS: number = 20 * 86_400;
/** Past the size at which the engine moves reads and writes to the thread pool. */
const HUGE_BYTES: number = 1_100_000;

const STOCK_FILLER_BYTES_MAX: number = 12;
const NEW_STYLE_SHARE: number = 0.05;

/** A recipe for a body that no other write has, so that a journal stays small. */
export interface Value {
  serial: number;
  size: number;
  /** JSON is given to the store as an object, which it can encode by shape, or as text. */
  form: 'object' | 'text' | 'bytes';
  style: number;
  /** Unix seconds, or 0 for never. */
  expiry: number;
}

/** What a run's documents are like. */
export interface Mix {
  hugeShare: number;
  /** The share of values that are long enough to be kept apart from their keys, unless they compress. */
  largeShare: number;
  /** The collection that `restock` fills. */
  stocked: Key;
}

/** What the caller passes to a write. */
export function contentOf(value: Value): object | string {
  return value.form === 'object' ? documentOf(value) : bodyOf(value);
}

/** What the store must then hold. */
export function bodyOf(value: Value): string {
  if (value.form === 'bytes') return `${value.serial}:${fillerOf(value).toString('latin1')}`;
  return Buffer.from(JSON.stringify(documentOf(value))).toString('latin1');
}

function documentOf(value: Value): object {
  const { style, serial, size } = value;
  return styledDocument(style, serial, fillerOf(value).toString('base64').slice(0, size));
}

/** Every other one compresses well. */
function fillerOf({ serial, size }: Value): Buffer {
  return serial % 2 === 0 ? Buffer.alloc(size, 'settle') : new Random(serial).bytes(size);
}

export function flagsOf({ form }: Value): number {
  return form === 'bytes' ? BYTES_FLAGS : JSON_FLAGS;
}

export function expiryOption(expiry: number): Date | 0 {
  return expiry === 0 ? 0 : new Date(expiry * 1000);
}

export class Dice {
  readonly random: Random;
  readonly #nowMs: () => number;
  readonly #mix: Mix;
  #style: number;

  constructor(random: Random, nowMs: () => number, mix: Mix) {
    this.random = random;
    this.#nowMs = nowMs;
    this.#mix = mix;
    this.#style = random.integer(0, STYLES - 1);
  }

  get style(): number {
    return this.#style;
  }

  key(): Key {
    return this.random.pick(DOCUMENT_KEYS);
  }

  serial(): number {
    return this.random.integer(1, 2 ** 31);
  }

  value(key: Key): Value {
    const { random } = this;
    const form = random.pick(['object', 'object', 'text', 'bytes'] as const);
    const [serial, size, expiry] = [this.serial(), this.#size(), this.expiry(key)];
    return { serial, size, form, style: this.#style, expiry };
  }

  /** Small documents in the present style, which changes now and then so that a new codebook pays. */
  stock(): { key: Key; value: Value }[] {
    const { random } = this;
    if (random.chance(NEW_STYLE_SHARE)) this.#style = random.integer(0, STYLES - 1);
    return stockKeys(this.#mix.stocked).map((key) => ({
      key,
      value: {
        serial: this.serial(),
        size: random.integer(0, STOCK_FILLER_BYTES_MAX),
        form: random.chance(0.8) ? 'object' : 'text',
        style: this.#style,
        expiry: 0,
      },
    }));
  }

  expiry(key: Key): number {
    const short = key.startsWith(SESSIONS) ? LEAP_SECONDS / 2 : 0;
    const life = this.random.pick([0, LONG_LIFE_SECONDS, short, short]);
    return life === 0 ? 0 : Math.floor(this.#nowMs() / 1000) + life;
  }

  #size(): number {
    const { random } = this;
    if (random.chance(this.#mix.hugeShare)) return HUGE_BYTES;
    if (random.chance(this.#mix.largeShare)) return random.integer(LARGE_VALUE_BYTES_MIN, 9000);
    return random.integer(0, random.chance(0.1) ? 3000 : 200);
  }
}
