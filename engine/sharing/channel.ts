/** Frames over a local socket. */
import { Socket, type SocketConstructorOpts } from 'node:net';
import { u32At } from '../../format/integers.js';
import { GREETING_BYTES_MAX, ProtocolError, REQUEST_VALUES_MAX } from './protocol.js';
import { Frame, FRAME_HEADER_BYTES } from './wire.js';
import { nextTick } from '../../wal/io/clock.js';
import { errnoOf } from '../../wal/io/disk.js';

/** Sending part of a burst lets the peer work on it while this side makes the rest. */
const FRAMES_PER_WRITE: number = 32;
const PIECES_PER_JOIN: number = 64;
const SMALL_PIECE_BYTES: number = 1024;
const READ_BYTES_MIN: number = 32 * 1024;
const READ_SLAB_BYTES: number = 128 * 1024;
const NO_BYTES: Buffer = Buffer.alloc(0);

type Written = (error?: Error | null) => void;

/** Node ends a socket at a failed write, and drops what the peer had sent before it went. This one reads to the end. */
class DrainingSocket extends Socket {
  hasPeerGone: boolean = false;

  override _write(chunk: Buffer, encoding: BufferEncoding, done: Written): void {
    super._write(chunk, encoding, this.#unlessGone(done));
  }

  override _writev(chunks: { chunk: Buffer; encoding: BufferEncoding }[], done: Written): void {
    super._writev!(chunks, this.#unlessGone(done));
  }

  #unlessGone(done: Written): Written {
    return (error) => {
      const isGone = errnoOf(error) === 'EPIPE' || errnoOf(error) === 'ECONNRESET';
      this.hasPeerGone ||= isGone;
      done(isGone ? null : error);
    };
  }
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
  readonly #socket: Socket & { hasPeerGone?: boolean };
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

  /** It reads into slabs of its own, which costs far less than a stream's events. Node gives a server no such way. */
  static to(path: string): Channel {
    let room = NO_BYTES;
    const buffer = (): Buffer =>
      (room = room.length < READ_BYTES_MIN ? Buffer.allocUnsafeSlow(READ_SLAB_BYTES) : room);
    const callback = (length: number): boolean => {
      const bytes = room.subarray(0, length);
      room = room.subarray(length);
      channel.#receive(bytes);
      return true;
    };
    const socket = new DrainingSocket({ onread: { buffer, callback } } as SocketConstructorOpts);
    const channel: Channel = new Channel(socket.connect(path));
    return channel;
  }

  /** What has been sent and the operating system has not taken yet. */
  get unsentBytes(): number {
    return this.#outputBytes + this.#socket.writableLength;
  }

  /** The next frame, if all of it has come. It throws if that is too long or malformed. */
  take(): Frame | undefined {
    if (!this.#has(FRAME_HEADER_BYTES)) return undefined;
    const length = u32At(this.#input, this.#inputAt);
    if (length > this.lengthMax || length < FRAME_HEADER_BYTES)
      throw new ProtocolError('a message has a wrong length');
    if (!this.#has(length)) return undefined;
    const frame = new Frame(
      this.#input,
      this.#inputAt,
      this.lengthMax < Infinity ? REQUEST_VALUES_MAX : Infinity,
    );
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
      nextTick(this.#flushWhenDue);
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
    if (socket.errored === null && socket.hasPeerGone !== true) this.delivered = this.sent;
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
