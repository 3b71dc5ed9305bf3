/**
 * Cuts a stream of bytes into requests. Each request gets bytes of its own, so that one which waits
 * does not keep all that arrived with it in memory.
 */
import { HEADER_BYTES, Request } from './frame.js';

const NO_BYTES: Buffer = Buffer.alloc(0);

export class FrameReader {
  #unread: Buffer = NO_BYTES;
  #at: number = 0;
  /** The frame that has begun to arrive, and how much of it has. */
  #frame: Buffer | undefined;
  #filled: number = 0;
  /** What is still to come of a frame that is being dropped. */
  #unwanted: number = 0;

  push(arrived: Buffer): void {
    const dropped = Math.min(this.#unwanted, arrived.length);
    this.#unwanted -= dropped;
    const isEmpty = this.#at === this.#unread.length;
    this.#unread = isEmpty
      ? arrived
      : Buffer.concat([this.#unread.subarray(this.#at), arrived.subarray(dropped)]);
    this.#at = isEmpty ? dropped : 0;
  }

  /** Of the next frame, once it has arrived. Call it only between frames. Throws MalformedFrame. */
  header(): Request | undefined {
    if (this.#unread.length - this.#at < HEADER_BYTES) return undefined;
    return new Request(this.#unread, this.#at);
  }

  /** Sets memory aside for the frame whose header is next. */
  begin(length: number): void {
    this.#frame = Buffer.allocUnsafe(length);
    this.#filled = 0;
  }

  /** Keeps only the header of the next frame. */
  beginWithoutBody(length: number): void {
    this.begin(HEADER_BYTES);
    this.#fill();
    const dropped = Math.min(length - HEADER_BYTES, this.#unread.length - this.#at);
    this.#at += dropped;
    this.#unwanted = length - HEADER_BYTES - dropped;
  }

  /** The frame that has begun, if all of it has arrived. */
  finish(): Request | undefined {
    const frame = this.#frame!;
    this.#fill();
    if (this.#filled < frame.length) return undefined;
    this.#frame = undefined;
    return new Request(frame, 0);
  }

  clear(): void {
    this.#frame = undefined;
    this.#unread = NO_BYTES;
    this.#at = 0;
  }

  #fill(): void {
    const count = this.#unread.copy(this.#frame!, this.#filled, this.#at);
    this.#filled += count;
    this.#at += count;
    if (this.#at < this.#unread.length) return;
    this.#unread = NO_BYTES;
    this.#at = 0;
  }
}
