/** Lets calls through in order while those under way count for less than the window. */
import type { PendingCall } from './pending-call.js';
import { CALL_BYTES, WINDOW_BYTES } from './protocol.js';

/** So at most 1,024 updates and transactions are under way at once. */
const CALLBACK_BYTES: number = WINDOW_BYTES / 1024;

export class CallWindow {
  readonly #transmit: (pending: PendingCall) => void;
  #bytes: number = 0;
  #waiting: PendingCall[] = [];
  #next: number = 0;

  constructor(transmit: (pending: PendingCall) => void) {
    this.#transmit = transmit;
  }

  get isHalfFull(): boolean {
    return 2 * this.#bytes >= WINDOW_BYTES;
  }

  /** Calls under way may be waiting for what a function does next, so its calls never wait here. */
  offer(pending: PendingCall): void {
    if (pending.isBoundToOwner) this.#transmit(pending);
    else if (this.#bytes < WINDOW_BYTES && this.#waiting.length === 0) this.#let(pending);
    else this.#waiting.push(pending);
  }

  /** The owner has answered the call. */
  free(pending: PendingCall): void {
    if (!pending.isBoundToOwner) this.#bytes -= bytesOf(pending);
    while (this.#bytes < WINDOW_BYTES && this.#next < this.#waiting.length) {
      const next = this.#waiting[this.#next++]!;
      if (!next.isSettled) this.#let(next);
    }
    if (this.#next > 0 && 2 * this.#next >= this.#waiting.length) {
      this.#waiting = this.#waiting.slice(this.#next);
      this.#next = 0;
    }
  }

  #let(pending: PendingCall): void {
    this.#bytes += bytesOf(pending);
    this.#transmit(pending);
  }
}

function bytesOf({ call, frame }: PendingCall): number {
  return call.awaitsCallback ? Math.max(CALLBACK_BYTES, frame.length) : CALL_BYTES + frame.length;
}
