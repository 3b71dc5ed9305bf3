/** The keys and values that operations choose from. Keys are few, so that calls meet. */
import { BYTES_FLAGS, JSON_FLAGS } from '../../../engine/api/transcoders.js';
import { KEY_BYTES_MAX } from '../../../format/limits.js';
import type { Key } from '../model/documents.js';
import { Random } from '../random.js';

export const MAIN: Key = '_default._default/';
/** The only collection whose documents expire within a run. */
export const SESSIONS: Key = 'shop.sessions/';
/** Created and dropped as the workload goes. */
export const SCRATCH: Key = 'shop.scratch/';

export function numberedKeys(prefix: string, count: number): Key[] {
  return Array.from({ length: count }, (_, index) => `${prefix}:${index}`);
}

export const SCRATCH_KEYS: readonly Key[] = numberedKeys(`${SCRATCH}doc`, 2);
export const DOCUMENT_KEYS: readonly Key[] = [
  ...numberedKeys(`${MAIN}doc`, 8),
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

/** A recipe for a body that no other write has, so that a journal stays small. */
export interface Value {
  serial: number;
  size: number;
  isJson: boolean;
  /** Unix seconds, or 0 for never. */
  expiry: number;
}

export function bodyOf({ serial, size, isJson }: Value): string {
  // Every other body compresses well.
  const filler = serial % 2 === 0 ? Buffer.alloc(size, 'settle') : new Random(serial).bytes(size);
  if (!isJson) return `${serial}:${filler.toString('latin1')}`;
  return JSON.stringify({ serial, filler: filler.toString('base64').slice(0, size) });
}

export function flagsOf({ isJson }: Value): number {
  return isJson ? JSON_FLAGS : BYTES_FLAGS;
}

export function expiryOption(expiry: number): Date | 0 {
  return expiry === 0 ? 0 : new Date(expiry * 1000);
}

export class Dice {
  readonly random: Random;
  readonly #nowMs: () => number;
  readonly #hugeShare: number;

  constructor(random: Random, nowMs: () => number, hugeShare: number) {
    this.random = random;
    this.#nowMs = nowMs;
    this.#hugeShare = hugeShare;
  }

  key(): Key {
    return this.random.pick(DOCUMENT_KEYS);
  }

  serial(): number {
    return this.random.integer(1, 2 ** 31);
  }

  value(key: Key): Value {
    const { random } = this;
    const size = random.chance(this.#hugeShare)
      ? HUGE_BYTES
      : random.integer(0, random.chance(0.15) ? 5000 : 200);
    return { serial: this.serial(), size, isJson: random.chance(0.7), expiry: this.expiry(key) };
  }

  expiry(key: Key): number {
    const short = key.startsWith(SESSIONS) ? LEAP_SECONDS / 2 : 0;
    const life = this.random.pick([0, LONG_LIFE_SECONDS, short, short]);
    return life === 0 ? 0 : Math.floor(this.#nowMs() / 1000) + life;
  }
}
