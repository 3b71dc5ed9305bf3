/**
 * A connection's replies, until the system has taken them. It writes one piece at a time, since a
 * socket tells nothing of a write until all of it has gone, and a slow client would look stalled.
 */
import type { Socket } from 'node:net';
import type { Account, Grant } from './memory/account.js';

/** Short replies are joined up to this many bytes. */
const BATCH_BYTES_MAX: number = 64 * 1024;
const PIECE_BYTES_MAX: number = 256 * 1024;
const REPLY_OVERHEAD_BYTES: number = 256;

export class Outbox {
  readonly #socket: Socket;
  readonly #account: Account;
  readonly #onRoom: () => void;
  readonly #replies: { bytes: Buffer; grant: Grant }[] = [];
  /** How many of the first replies may be written. */
  #flushed: number = 0;
  /** Of the first reply. */
  #sentBytes: number = 0;
  #heldBytes: number = 0;
  #isWriting: boolean = false;

  /** `onRoom` is called after each write that has ended a reply. */
  constructor(socket: Socket, account: Account, onRoom: () => void) {
    this.#socket = socket;
    this.#account = account;
    this.#onRoom = onRoom;
  }

  get isEmpty(): boolean {
    return this.#replies.length === 0;
  }

  get isFull(): boolean {
    return this.#heldBytes >= BATCH_BYTES_MAX;
  }

  /** Takes the grant over. The reply is not written before `flush`. */
  add(bytes: Buffer, grant: Grant): void {
    this.#account.resize(grant, bytes.length + REPLY_OVERHEAD_BYTES);
    this.#heldBytes += grant.bytes;
    this.#replies.push({ bytes, grant });
  }

  flush(): void {
    this.#flushed = this.#replies.length;
    this.#write();
  }

  clear(): void {
    this.#drop(this.#replies.length);
    this.#flushed = 0;
  }

  #write(): void {
    if (this.#isWriting || this.#flushed === 0) return;
    const [piece, ended] = this.#nextPiece();
    const { length } = piece;
    this.#isWriting = true;
    this.#socket.write(piece, (error) => {
      if (error || this.#socket.destroyed) return;
      this.#isWriting = false;
      this.#account.noteMoved(length);
      this.#sentBytes = ended === 0 ? this.#sentBytes + length : 0;
      this.#flushed -= ended;
      this.#drop(ended);
      this.#write();
      if (ended > 0) this.#onRoom();
    });
  }

  /** With the number of replies that it ends. */
  #nextPiece(): [piece: Buffer, ended: number] {
    const batch: Buffer[] = [];
    for (let total = 0; batch.length < this.#flushed;) {
      const { bytes } = this.#replies[batch.length]!;
      if ((total += bytes.length) > BATCH_BYTES_MAX) break;
      batch.push(bytes);
    }
    if (batch.length > 0)
      return [batch.length === 1 ? batch[0]! : Buffer.concat(batch), batch.length];
    const { bytes } = this.#replies[0]!;
    const end = this.#sentBytes + PIECE_BYTES_MAX;
    return [bytes.subarray(this.#sentBytes, end), end >= bytes.length ? 1 : 0];
  }

  #drop(count: number): void {
    for (const { grant } of this.#replies.splice(0, count)) {
      this.#heldBytes -= grant.bytes;
      this.#account.release(grant);
    }
  }
}
