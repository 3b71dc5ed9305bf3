import { malformed, type PeerMessage } from '../../format/replication.js';
import type { Channel } from './channel.js';

const WINDOW_BYTES: number = 4 * 1024 * 1024;
const MESSAGE_COST_MIN: number = 1024;

/** Bounds what a source has sent and its sink has yet to deal with. The rest waits in the source's files. */
export class SendWindow {
  readonly #channel: Channel;
  /** Of each message under way, oldest first. */
  readonly #costs: number[] = [];
  #bytes: number = 0;
  #acknowledged: number = 0;
  #wake: (() => void) | undefined;

  constructor(channel: Channel) {
    this.#channel = channel;
  }

  get isOpen(): boolean {
    return this.#bytes < WINDOW_BYTES;
  }

  /** `bytes` is what had to be read for the message. */
  send(message: PeerMessage, bytes: number = 0): void {
    const cost = Math.max(MESSAGE_COST_MIN, bytes);
    this.#costs.push(cost);
    this.#bytes += cost;
    this.#channel.send(message);
  }

  acknowledge(messages: number): void {
    const count = messages - this.#acknowledged;
    if (count < 0 || count > this.#costs.length)
      throw malformed('an ack of messages that were not sent');
    for (const cost of this.#costs.splice(0, count)) this.#bytes -= cost;
    this.#acknowledged = messages;
    this.wake();
  }

  /** Rejects once the channel is closed, provided that `wake` is then called. */
  async opened(): Promise<void> {
    for (;;) {
      if (this.#channel.failure !== undefined) throw this.#channel.failure;
      if (this.isOpen) return;
      await new Promise<void>((resolve) => (this.#wake = resolve));
    }
  }

  wake(): void {
    this.#wake?.();
  }
}
