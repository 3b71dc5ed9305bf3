/**
 * A connection's requests, from their first byte until there is memory to carry them out.
 *
 * Invariant: a request waits for memory only while it holds none, so waiters cannot block each other.
 */
import type { Later } from '../store/index.js';
import { type Command, commandOf } from './dispatch.js';
import type { Account, Grant } from './memory/account.js';
import { READ_BYTES_MAX, readBytesOf } from './memory/read-bytes.js';
import { FRAME_BYTES_MAX, MalformedFrame, type Request } from './protocol/frame.js';
import { FrameReader } from './protocol/frame-reader.js';
import type { Session } from './session.js';

const LOGIN_FRAME_BYTES_MAX: number = 4096;
/** A longer frame is not read until it has its grant. */
const SHORT_FRAME_BYTES_MAX: number = 16 * 1024;
/** The objects and promises of a request that is under way. */
const REQUEST_OVERHEAD_BYTES: number = 2048;

export interface Admitted {
  request: Request;
  command: Command;
  /** The caller releases it. */
  grant: Grant;
}

export class Inbox {
  /** For memory. Nothing more should be pushed meanwhile. */
  isWaiting: boolean = false;
  readonly #session: Session;
  readonly #account: Account;
  readonly #onReady: () => void;
  readonly #reader: FrameReader = new FrameReader();
  // The next request gets these in any order.
  #hasBegun: boolean = false;
  #request: Request | undefined;
  #grant: Grant | undefined;
  #isClosed: boolean = false;

  constructor(session: Session, account: Account, onReady: () => void) {
    this.#session = session;
    this.#account = account;
    this.#onReady = onReady;
  }

  /** Part of a frame has arrived, and the server has room for the rest. */
  get isMidFrame(): boolean {
    return this.#hasBegun && this.#request === undefined;
  }

  /** Memory has been set aside for a long frame, whose rest is still to come. */
  get awaitsClient(): boolean {
    return this.isMidFrame && this.#grant !== undefined;
  }

  push(chunk: Buffer): void {
    if (this.#grant !== undefined) this.#account.noteMoved(chunk.length);
    this.#reader.push(chunk);
  }

  /** Without `mayBegin` it only goes on with a request that has been given room. Throws MalformedFrame. */
  next(mayBegin: boolean): Admitted | undefined {
    if (this.isWaiting) return undefined;
    if (!this.#hasBegun && !((mayBegin || this.#grant) && this.#begin())) return undefined;
    const request = (this.#request ??= this.#reader.finish());
    if (request === undefined) return undefined;
    const command = commandOf(request);
    const grant = this.#grant ?? this.#hold(this.#grantFor(request, command));
    if (grant === undefined) return undefined;
    this.#hasBegun = false;
    this.#request = this.#grant = undefined;
    return { request, command, grant };
  }

  close(): void {
    this.#isClosed = true;
    if (this.#grant !== undefined) this.#account.release(this.#grant);
    this.#request = this.#grant = undefined;
    this.#hasBegun = false;
    this.#reader.clear();
  }

  #begin(): boolean {
    const header = this.#reader.header();
    if (header === undefined) return false;
    const { length } = header;
    if (this.#session.login !== 'done' && length > LOGIN_FRAME_BYTES_MAX)
      throw new MalformedFrame('the frame is too long for a login');
    if (length > FRAME_BYTES_MAX) {
      this.#reader.beginWithoutBody(length);
      return (this.#hasBegun = true);
    }
    if (length > SHORT_FRAME_BYTES_MAX && this.#grant === undefined) {
      const readBytes = commandOf(header).isRead ? READ_BYTES_MAX : 0;
      if (!this.#hold(this.#account.take(length + REQUEST_OVERHEAD_BYTES + readBytes)))
        return false;
    }
    this.#reader.begin(length);
    return (this.#hasBegun = true);
  }

  /** While memory is plentiful a read gets enough for any document, which saves looking at its own. */
  #grantFor(request: Request, command: Command): Later<Grant> {
    const bytes = request.bytes.length + REQUEST_OVERHEAD_BYTES;
    const mayRead = command.isRead && this.#session.hasBucket && request.length <= FRAME_BYTES_MAX;
    if (!mayRead) return this.#account.take(bytes);
    return this.#account.tryTake(bytes + READ_BYTES_MAX) ?? this.#fittingGrant(request, command);
  }

  /** The document may grow during a wait, so it is weighed again after each. */
  #fittingGrant(request: Request, command: Command, held?: Grant): Later<Grant> {
    const fit = (readBytes: number): Later<Grant> => {
      const bytes = request.length + REQUEST_OVERHEAD_BYTES + readBytes;
      if (held !== undefined && held.bytes >= bytes) return held;
      if (held !== undefined) this.#account.release(held);
      const grant = this.#account.take(bytes);
      if (!(grant instanceof Promise)) return grant;
      return grant.then((got) =>
        this.#isClosed ? got : this.#fittingGrant(request, command, got),
      );
    };
    const readBytes = readBytesOf(request, command, this.#session);
    return readBytes instanceof Promise ? readBytes.then(fit) : fit(readBytes);
  }

  /** Undefined if the grant is still to come. */
  #hold(grant: Later<Grant>): Grant | undefined {
    if (!(grant instanceof Promise)) return (this.#grant = grant);
    this.isWaiting = true;
    this.#session.scans.keepThrough(grant);
    void grant.then((got) => {
      this.isWaiting = false;
      if (this.#isClosed) return this.#account.release(got);
      this.#grant = got;
      this.#onReady();
    });
    return undefined;
  }
}
