/** Memory that connections share, and the order in which those that wait for it get it. */

export interface Waiter {
  readonly bytes: number;
  /** Its client has shown that it takes what it asks for. */
  readonly isProven: boolean;
  /** The bytes have been counted as used. */
  admit(): void;
}

export class Pool {
  readonly capacity: number;
  usedBytes: number = 0;
  /** The oldest is first. */
  readonly #waiters: Waiter[] = [];
  #isOldestNext: boolean = false;

  constructor(capacity: number) {
    this.capacity = capacity;
  }

  get waiting(): number {
    return this.#waiters.length;
  }

  get isShort(): boolean {
    return this.#waiters.length > 0 || this.usedBytes > this.capacity;
  }

  /** Nobody passes a waiter, or small requests could keep a large one out for good. */
  hasRoomFor(bytes: number): boolean {
    return this.#waiters.length === 0 && this.usedBytes + bytes <= this.capacity;
  }

  enqueue(waiter: Waiter): void {
    this.#waiters.push(waiter);
    this.admitWaiters();
  }

  withdraw(waiter: Waiter): void {
    this.#waiters.splice(this.#waiters.indexOf(waiter), 1);
    this.admitWaiters();
  }

  /**
   * Every second turn is the oldest waiter's, so each gets one in the end. The others go to a proven
   * client or else to the newest, which then need not wait until a crowd of stalled ones has been tried.
   */
  admitWaiters(): void {
    const waiters = this.#waiters;
    while (waiters.length > 0) {
      const proven = waiters.findIndex(({ isProven }) => isProven);
      const place = this.#isOldestNext ? 0 : proven === -1 ? waiters.length - 1 : proven;
      const waiter = waiters[place]!;
      if (this.usedBytes + waiter.bytes > this.capacity) return;
      this.#isOldestNext = !this.#isOldestNext;
      this.usedBytes += waiter.bytes;
      waiters.splice(place, 1);
      waiter.admit();
    }
  }
}
