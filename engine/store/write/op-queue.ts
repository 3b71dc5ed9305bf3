import type { WriteOp } from './write-op.js';

/** Ops in order, linked through themselves so that whole queues join in constant time. */
export class OpQueue {
  #head: WriteOp | undefined;
  #tail: WriteOp | undefined;
  #notContending: number = 0;

  get isEmpty(): boolean {
    return this.#head === undefined;
  }

  get allAreContending(): boolean {
    return this.#notContending === 0;
  }

  push(op: WriteOp): void {
    if (!op.isContending) this.#notContending++;
    if (this.#tail === undefined) this.#head = op;
    else this.#tail.next = op;
    this.#tail = op;
  }

  /** The next op that has not timed out. */
  shift(): WriteOp | undefined {
    for (let op = this.#head; op !== undefined; op = this.#head) {
      this.#head = op.next;
      op.next = undefined;
      if (!op.isContending) this.#notContending--;
      if (this.#head === undefined) this.#tail = undefined;
      if (!op.isSettled) return op;
    }
    return undefined;
  }

  /** Moves all of `earlier` to the front of this queue. */
  prepend(earlier: OpQueue): void {
    if (earlier.#tail === undefined) return;
    earlier.#tail.next = this.#head;
    this.#head = earlier.#head;
    this.#tail ??= earlier.#tail;
    this.#notContending += earlier.#notContending;
    earlier.#head = earlier.#tail = undefined;
    earlier.#notContending = 0;
  }

  /** Moves all of `later` to the back of this queue. */
  append(later: OpQueue): void {
    later.prepend(this);
    this.prepend(later);
  }
}
