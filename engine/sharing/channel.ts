/**
 * Frames over a local socket. A frame is the length of its text and the length of its bytes, each a
 * u32, then the text, which is the message as JSON, and then the bytes, which the text points into.
 */
import type { Socket } from 'node:net';
import { GREETING_BYTES_MAX, ProtocolError, REQUEST_TEXT_BYTES_MAX } from './protocol.js';

export const FRAME_HEADER_BYTES: number = 8;
/** Sending part of a burst lets the peer work on it while this side makes the rest. */
const FRAMES_PER_WRITE: number = 16;
const PIECES_PER_JOIN: number = 64;
const SMALL_PIECE_BYTES: number = 1024;
const NO_BYTES: Buffer = Buffer.alloc(0);

export interface Frame {
  message: unknown[];
  /** The message's bytes start at `bytes[at]`, and end at `bytes[end]`. They are never overwritten. */
  bytes: Buffer;
  at: number;
  end: number;
  /** How many of those bytes have been read. */
  taken: number;
  length: number;
}

export function frameOf(
  message: unknown[],
  parts: readonly (string | Uint8Array)[] = [],
  partsBytes: number = 0,
): Buffer {
  const text = JSON.stringify(message);
  const textBytes = Buffer.byteLength(text);
  const frame = Buffer.allocUnsafe(FRAME_HEADER_BYTES + textBytes + partsBytes);
  frame.writeUInt32LE(textBytes, 0);
  frame.writeUInt32LE(partsBytes, 4);
  let at = FRAME_HEADER_BYTES + frame.write(text, FRAME_HEADER_BYTES);
  for (const part of parts) {
    if (typeof part === 'string') {
      at += frame.write(part, at);
    } else {
      frame.set(part, at);
      at += part.length;
    }
  }
  return frame;
}

/** The whole frame must be there. */
export function frameAt(bytes: Buffer, start: number): Frame {
  const at = start + FRAME_HEADER_BYTES + bytes.readUInt32LE(start);
  const end = at + bytes.readUInt32LE(start + 4);
  const message: unknown = JSON.parse(bytes.toString('utf8', start + FRAME_HEADER_BYTES, at));
  if (!Array.isArray(message)) throw new ProtocolError('a message is not a list');
  return { message, bytes, at, end, taken: 0, length: end - start };
}

export class Channel {
  /** Of a frame from the peer. */
  lengthMax: number = GREETING_BYTES_MAX;
  /** Called when there may be a frame to take, or room to send more. */
  onReady: () => void = ignore;
  onClosed: () => void = ignore;
  isClosed: boolean = false;
  /** The number of frames sent, and of those that may have reached the peer. */
  sent: number = 0;
  delivered: number = 0;
  readonly #socket: Socket;
  #input: Buffer = NO_BYTES;
  #inputAt: number = 0;
  /** What has come since, which is joined to the input once that completes a frame. */
  #arrived: Buffer[] = [];
  #arrivedBytes: number = 0;
  #output: Buffer[] = [];
  #outputBytes: number = 0;
  #isFlushDue: boolean = false;
  #isPaused: boolean = false;

  constructor(socket: Socket) {
    this.#socket = socket;
    socket.unref();
    socket.on('data', (bytes: Buffer) => this.#receive(bytes));
    socket.on('drain', () => this.onReady());
    // The end of the connection is all that matters, and 'close' follows.
    socket.on('error', ignore);
    socket.on('close', () => {
      this.isClosed = true;
      this.onClosed();
    });
  }

  /** What has been sent and the operating system has not taken yet. */
  get unsentBytes(): number {
    return this.#outputBytes + this.#socket.writableLength;
  }

  /** The next frame, if all of it has come. It throws if that is too long or malformed. */
  take(): Frame | undefined {
    if (!this.#has(FRAME_HEADER_BYTES)) return undefined;
    const textBytes = this.#input.readUInt32LE(this.#inputAt);
    const length = FRAME_HEADER_BYTES + textBytes + this.#input.readUInt32LE(this.#inputAt + 4);
    if (
      length > this.lengthMax ||
      (this.lengthMax < Infinity && textBytes > REQUEST_TEXT_BYTES_MAX)
    )
      throw new ProtocolError('a message is too long');
    if (!this.#has(length)) return undefined;
    const frame = frameAt(this.#input, this.#inputAt);
    this.#inputAt += length;
    if (this.#inputAt === this.#input.length) this.#setInput(NO_BYTES);
    return frame;
  }

  /** For a conversation that takes turns. It gives undefined once the connection has ended. */
  async receive(): Promise<Frame | undefined> {
    for (;;) {
      const frame = this.take();
      if (frame !== undefined || this.isClosed) return frame;
      await new Promise<void>((resolve) => (this.onReady = this.onClosed = resolve));
    }
  }

  /** Frames that are sent in one tick share a write. It gives the frame's number. */
  send(frame: Buffer): number {
    this.#output.push(frame);
    this.#outputBytes += frame.length;
    this.sent++;
    if (this.#output.length === FRAMES_PER_WRITE) {
      this.flush();
    } else if (!this.#isFlushDue) {
      this.#isFlushDue = true;
      process.nextTick(this.#flushWhenDue);
    }
    return this.sent;
  }

  flush(): void {
    const output = this.#output;
    if (output.length === 0) return;
    const socket = this.#socket;
    const bytes = output.length === 1 ? output[0]! : Buffer.concat(output, this.#outputBytes);
    this.#output = [];
    this.#outputBytes = 0;
    if (!socket.writable) return;
    socket.write(bytes);
    // A write that fails at once has given the peer nothing.
    if (socket.errored === null) this.delivered = this.sent;
  }

  /** While it is paused, what the peer sends waits in the operating system. */
  setPaused(isPaused: boolean): void {
    if (isPaused === this.#isPaused) return;
    this.#isPaused = isPaused;
    if (isPaused) this.#socket.pause();
    else this.#socket.resume();
  }

  keepProcessAlive(isKept: boolean): void {
    if (isKept) this.#socket.ref();
    else this.#socket.unref();
  }

  /** Forgets what has come and has not been taken. */
  discardInput(): void {
    this.#setInput(NO_BYTES);
    this.#arrived = [];
    this.#arrivedBytes = 0;
  }

  close(): void {
    this.#socket.destroy();
  }

  #receive(bytes: Buffer): void {
    if (this.#input === NO_BYTES && this.#arrivedBytes === 0) {
      this.#input = bytes;
    } else {
      this.#arrived.push(bytes);
      this.#arrivedBytes += bytes.length;
      if (this.#arrived.length % PIECES_PER_JOIN === 0) this.#joinSmallPieces();
    }
    this.onReady();
  }

  /** A frame that comes a byte at a time would otherwise cost far more than its length. */
  #joinSmallPieces(): void {
    const pieces = this.#arrived.slice(-PIECES_PER_JOIN);
    if (pieces.reduce((sum, { length }) => sum + length, 0) < PIECES_PER_JOIN * SMALL_PIECE_BYTES)
      this.#arrived.splice(-PIECES_PER_JOIN, PIECES_PER_JOIN, Buffer.concat(pieces));
  }

  #has(length: number): boolean {
    const held = this.#input.length - this.#inputAt;
    if (held >= length) return true;
    if (held + this.#arrivedBytes < length) return false;
    const joined = Buffer.concat([this.#input.subarray(this.#inputAt), ...this.#arrived]);
    this.discardInput();
    this.#setInput(joined);
    return true;
  }

  #setInput(bytes: Buffer): void {
    this.#input = bytes;
    this.#inputAt = 0;
  }

  readonly #flushWhenDue = (): void => {
    this.#isFlushDue = false;
    this.flush();
  };
}

function ignore(): void {}
