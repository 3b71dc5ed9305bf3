/** One vBucket's keys and the last revision of each, in about 50 bytes a key beside the key itself. */
import { hashKey } from '../../format/key-hash.js';

/** A key's number in its table, from 0. */
export type Row = number;

export const Standing = {
  /** No revision of the key is known. */
  Blank: 0,
  Removed: 1,
  Intact: 2,
  Unreadable: 3,
} as const;
export type Standing = (typeof Standing)[keyof typeof Standing];

export interface Revision {
  standing: Standing;
  commit: number;
  weight: number;
}

const ROWS_MIN: number = 64;
const END_OF_CHAIN: number = -1;
const Cell = { Next: 0, Hash: 1, Collection: 2, KeyLength: 3, Standing: 4, Weight: 5 } as const;
const CELLS: number = 6;
const WideCell = { KeyAt: 0, Commit: 1, LastCommit: 2 } as const;
const WIDE_CELLS: number = 3;

export class RevisionTable {
  count: number = 0;
  readonly #hashSeed: number;
  /** The first row of each chain of keys whose hashes end alike. */
  #chains: Int32Array = new Int32Array(ROWS_MIN).fill(END_OF_CHAIN);
  #cells: Int32Array = new Int32Array(ROWS_MIN * CELLS);
  #wideCells: Float64Array = new Float64Array(ROWS_MIN * WIDE_CELLS);
  #keys: Buffer = Buffer.alloc(0);
  #keyBytes: number = 0;

  constructor(hashSeed: number) {
    this.#hashSeed = hashSeed;
  }

  find(collectionId: number, key: Buffer): Row | undefined {
    const hash = hashKey(this.#hashSeed, collectionId, key, 0, key.length);
    return this.withHash(collectionId, hash).find((row) => this.key(row).equals(key));
  }

  /** Finds the key's row, or adds a blank one. */
  obtain(collectionId: number, key: Buffer): Row {
    const found = this.find(collectionId, key);
    if (found !== undefined) return found;
    if (this.count === this.#chains.length) this.#grow();
    const keyEnd = this.#keyBytes + key.length;
    if (keyEnd > this.#keys.length) this.#keys = Buffer.concat([this.#keys], 2 * keyEnd);
    const row = this.count++;
    const at = row * CELLS;
    this.#cells[at + Cell.Hash] = hashKey(this.#hashSeed, collectionId, key, 0, key.length);
    this.#cells[at + Cell.Collection] = collectionId;
    this.#cells[at + Cell.KeyLength] = key.copy(this.#keys, this.#keyBytes);
    this.#wideCells[row * WIDE_CELLS + WideCell.KeyAt] = this.#keyBytes;
    this.#keyBytes = keyEnd;
    this.#link(row);
    return row;
  }

  withHash(collectionId: number, hash: number): Row[] {
    const cells = this.#cells;
    const rows: Row[] = [];
    let row = this.#chains[hash & (this.#chains.length - 1)]!;
    for (; row !== END_OF_CHAIN; row = cells[row * CELLS + Cell.Next]!) {
      if (cells[row * CELLS + Cell.Hash] === hash && this.collectionId(row) === collectionId)
        rows.push(row);
    }
    return rows;
  }

  collectionId(row: Row): number {
    return this.#cells[row * CELLS + Cell.Collection]!;
  }

  key(row: Row): Buffer {
    const at = this.#wideCells[row * WIDE_CELLS + WideCell.KeyAt]!;
    return this.#keys.subarray(at, at + this.#cells[row * CELLS + Cell.KeyLength]!);
  }

  revision(row: Row): Revision {
    return {
      standing: this.#cells[row * CELLS + Cell.Standing] as Standing,
      commit: this.#wideCells[row * WIDE_CELLS + WideCell.Commit]!,
      weight: this.#cells[row * CELLS + Cell.Weight]!,
    };
  }

  setRevision(row: Row, { standing, commit, weight }: Revision): void {
    this.#cells[row * CELLS + Cell.Standing] = standing;
    this.#cells[row * CELLS + Cell.Weight] = weight;
    this.#wideCells[row * WIDE_CELLS + WideCell.Commit] = commit;
  }

  /** Whether the key's last revision is a document, readable or not. */
  isLive(row: Row): boolean {
    return this.#cells[row * CELLS + Cell.Standing]! >= Standing.Intact;
  }

  /** Notes a record of the key, of any kind. Returns false if a later one has been noted. */
  noteRecord(row: Row, commit: number): boolean {
    const at = row * WIDE_CELLS + WideCell.LastCommit;
    if (commit < this.#wideCells[at]!) return false;
    this.#wideCells[at] = commit;
    return true;
  }

  #link(row: Row): void {
    const chain = this.#cells[row * CELLS + Cell.Hash]! & (this.#chains.length - 1);
    this.#cells[row * CELLS + Cell.Next] = this.#chains[chain]!;
    this.#chains[chain] = row;
  }

  #grow(): void {
    const rows = 2 * this.count;
    const [cells, wideCells] = [this.#cells, this.#wideCells];
    (this.#cells = new Int32Array(rows * CELLS)).set(cells);
    (this.#wideCells = new Float64Array(rows * WIDE_CELLS)).set(wideCells);
    this.#chains = new Int32Array(rows).fill(END_OF_CHAIN);
    for (let row = 0; row < this.count; row++) this.#link(row);
  }
}
