/** A seeded random source: Chris Doty-Humphrey's small fast counting generator, on 32 bits. */
export class Random {
  #a: number;
  #b: number;
  #c: number;
  #counter: number = 1;

  /** `seed` is a whole number below 2^53. */
  constructor(seed: number) {
    this.#a = 0;
    this.#b = seed | 0;
    this.#c = (seed / 2 ** 32) | 0;
    // Neighbouring seeds start alike, and these rounds part them.
    for (let round = 0; round < 12; round++) this.#next();
  }

  /** At least 0 and less than 1. */
  fraction(): number {
    return this.#next() / 2 ** 32;
  }

  /** From `min` to `max`, both included. */
  integer(min: number, max: number): number {
    return min + Math.floor(this.fraction() * (max - min + 1));
  }

  chance(probability: number): boolean {
    return this.fraction() < probability;
  }

  pick<Item>(items: readonly Item[]): Item {
    return items[this.integer(0, items.length - 1)]!;
  }

  /** Up to `count` of the items, in their order. */
  sample<Item>(items: readonly Item[], count: number): Item[] {
    let wanted = count;
    return items.filter((_, index) => this.chance(wanted / (items.length - index)) && wanted-- > 0);
  }

  bytes(count: number): Buffer {
    const words = new Uint32Array(Math.ceil(count / 4));
    for (let index = 0; index < words.length; index++) words[index] = this.#next();
    return Buffer.from(words.buffer, 0, count);
  }

  /** A source of its own, so that what one part draws never shifts what another gets. */
  fork(): Random {
    return new Random(this.#next() * 2 ** 21 + (this.#next() >>> 11));
  }

  #next(): number {
    const result = (this.#a + this.#b + this.#counter++) | 0;
    this.#a = this.#b ^ (this.#b >>> 9);
    this.#b = (this.#c + (this.#c << 3)) | 0;
    this.#c = (((this.#c << 21) | (this.#c >>> 11)) + result) | 0;
    return result >>> 0;
  }
}
