/**
 * The ordinal at which each key was last seen. It makes no object for a key: a `Map` of strings
 * takes several times the time and the memory.
 */

// An entry in `#entries`: three u32 fields, a u8, and the key.
const ORDINAL: number = 0;
const HASH: number = 4;
const COLLECTION: number = 8;
const KEY_LENGTH: number = 12;
const KEY: number = 13;
/** So that 0 can mark an empty slot. */
const FIRST_ENTRY: number = 1;

export function hashOf(
  seed: number,
  collectionId: number,
  bytes: Buffer,
  keyAt: number,
  keyLength: number,
): number {
  let hash = Math.imul(seed ^ collectionId, 0x9e3779b1);
  for (let at = keyAt; at < keyAt + keyLength; at++) {
    hash = Math.imul(hash ^ bytes[at]!, 0x85ebca6b);
    hash ^= hash >>> 15;
  }
  return hash >>> 0;
}

export class LastSeen {
  /** Taken by the entries. */
  bytes: number = FIRST_ENTRY;
  #entries: Buffer = Buffer.allocUnsafe(16 * 1024);
  /** Open addressing with linear probing, at most half full. */
  #slots: Uint32Array = new Uint32Array(1024);
  #count: number = 0;

  clear(): void {
    this.bytes = FIRST_ENTRY;
    this.#count = 0;
    this.#slots.fill(0);
  }

  note(
    hash: number,
    collectionId: number,
    bytes: Buffer,
    keyAt: number,
    keyLength: number,
    ordinal: number,
  ): void {
    if (this.bytes + KEY + keyLength > this.#entries.length) {
      this.#entries = Buffer.concat([this.#entries], 2 * this.#entries.length);
    }
    const entries = this.#entries;
    const slots = this.#slots;
    let index = hash & (slots.length - 1);
    for (; slots[index] !== 0; index = (index + 1) & (slots.length - 1)) {
      const entry = slots[index]!;
      if (entries.readUInt32LE(entry + HASH) !== hash) continue;
      if (entries.readUInt32LE(entry + COLLECTION) !== collectionId) continue;
      if (entries[entry + KEY_LENGTH] !== keyLength) continue;
      let same = 0;
      while (same < keyLength && entries[entry + KEY + same] === bytes[keyAt + same]) same++;
      if (same === keyLength) return void entries.writeUInt32LE(ordinal, entry + ORDINAL);
    }

    const entry = (slots[index] = this.bytes);
    entries.writeUInt32LE(ordinal, entry + ORDINAL);
    entries.writeUInt32LE(hash, entry + HASH);
    entries.writeUInt32LE(collectionId, entry + COLLECTION);
    entries[entry + KEY_LENGTH] = keyLength;
    for (let at = 0; at < keyLength; at++) entries[entry + KEY + at] = bytes[keyAt + at]!;
    this.bytes += KEY + keyLength;
    if (2 * ++this.#count > slots.length) this.#growSlots();
  }

  *ordinals(): Generator<number> {
    for (let entry = FIRST_ENTRY; entry < this.bytes; entry = this.#next(entry)) {
      yield this.#entries.readUInt32LE(entry + ORDINAL);
    }
  }

  #next(entry: number): number {
    return entry + KEY + this.#entries[entry + KEY_LENGTH]!;
  }

  #growSlots(): void {
    const slots = (this.#slots = new Uint32Array(2 * this.#slots.length));
    for (let entry = FIRST_ENTRY; entry < this.bytes; entry = this.#next(entry)) {
      let index = this.#entries.readUInt32LE(entry + HASH) & (slots.length - 1);
      while (slots[index] !== 0) index = (index + 1) & (slots.length - 1);
      slots[index] = entry;
    }
  }
}
