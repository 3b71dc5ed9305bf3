const STRIDE: number = 2;
const ITEMS_MIN: number = 8;
const NO_ITEMS: Float64Array = new Float64Array(0);

/** The seqno and log position of each of a vBucket's records that no checkpoint has copied yet. */
export class LogTail {
  count: number = 0;
  #items: Float64Array = NO_ITEMS;

  push(seqno: number, position: number): void {
    const at = this.count * STRIDE;
    if (at === this.#items.length) {
      const items = new Float64Array(Math.max(ITEMS_MIN * STRIDE, 2 * at));
      items.set(this.#items);
      this.#items = items;
    }
    this.#items[at] = seqno;
    this.#items[at + 1] = position;
    this.count++;
  }

  seqnoAt(index: number): number {
    return this.#items[index * STRIDE]!;
  }

  positionAt(index: number): number {
    return this.#items[index * STRIDE + 1]!;
  }

  positionOf(seqno: number): number {
    return this.positionAt(this.#countBelow(0, seqno));
  }

  countBefore(position: number): number {
    return this.#countBelow(1, position);
  }

  dropBefore(position: number): void {
    const dropped = this.countBefore(position);
    this.#items.copyWithin(0, dropped * STRIDE, this.count * STRIDE);
    this.count -= dropped;
    if (this.count === 0) this.#items = NO_ITEMS;
  }

  /** Both fields rise from item to item. */
  #countBelow(field: number, limit: number): number {
    let low = 0;
    let high = this.count;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.#items[middle * STRIDE + field]! < limit) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
