/** Cuts a stream of bytes into requests. Bytes that a request has been given are never overwritten. */
import { HEADER_BYTES, Request } from './frame.js';

const NO_BYTES: Buffer = Buffer.alloc(0);

export class FrameReader {
  #bytes: Buffer = NO_BYTES;
  #at: number = 0;
  #end: number = 0;
  /** The length of the frame that has begun to arrive, once its header has. */
  #awaited: number = 0;
  /** What is still to come of a frame that was too long. */
  #unwanted: number = 0;

  push(arrived: Buffer): void {
    const dropped = Math.min(this.#unwanted, arrived.length);
    const chunk = dropped === 0 ? arrived : arrived.subarray(dropped);
    const unread = this.#end - this.#at;
    this.#unwanted -= dropped;
    if (unread === 0) return this.#hold(chunk, chunk.length);
    if (this.#end + chunk.length > this.#bytes.length) {
      // With room for the whole frame and what may come with its end, a long one is copied once.
      const larger = Buffer.allocUnsafe(Math.max(this.#awaited, unread) + chunk.length);
      this.#hold(larger, this.#bytes.copy(larger, 0, this.#at, this.#end));
    }
    this.#end += chunk.copy(this.#bytes, this.#end);
  }

  /**
   * The next request, if all of it has arrived. One longer than `lengthMax` is given as soon as its
   * header has, and the rest of it is dropped. Throws MalformedFrame.
   */
  next(lengthMax: number): Request | undefined {
    const unread = this.#end - this.#at;
    if (unread < HEADER_BYTES) return undefined;
    const request = new Request(this.#bytes, this.#at);
    const { length } = request;
    if (length > unread && length <= lengthMax) {
      this.#awaited = length;
      return undefined;
    }
    this.#awaited = 0;
    this.#unwanted = Math.max(0, length - unread);
    if (length < unread) this.#at += length;
    else this.#hold(NO_BYTES, 0);
    return request;
  }

  #hold(bytes: Buffer, end: number): void {
    this.#bytes = bytes;
    this.#at = 0;
    this.#end = end;
  }
}
