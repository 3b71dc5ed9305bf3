/** Messages over a wire. Whatever goes wrong closes the channel, and nothing else. */
import {
  type Bodies,
  decodePeerMessage,
  encodePeerMessage,
  ENVELOPE_BYTES,
  malformed,
  MESSAGE_BYTES_MAX,
  type PeerMessage,
  peerMessageLength,
} from '../../format/replication.js';
import { ReplicationError } from '../../format/storage-errors.js';
import type { Clock } from '../../wal/io/clock.js';
import { Failpoint, reach } from '../../wal/tasks/failpoints.js';
import type { Wire } from './wire.js';

const BEAT_MS: number = 1000;
/** Counted in beats and not in time, so that a pause of this process does not count against the peer. */
const SILENT_BEATS_MAX: number = 10;
const STRANGER_MESSAGE_BYTES_MAX: number = 256;

/** Takes the messages that must not wait behind others, whose receiver may itself be waiting for one of these. */
export interface AsideListener {
  fetch(request: Bodies['fetch']): void;
  fetched(reply: Bodies['fetched']): void;
  closed(): void;
}

export class Channel {
  /** Why it closed. */
  failure: Error | undefined;
  readonly #wire: Wire;
  readonly #clock: Clock;
  #messageBytesMax: number = STRANGER_MESSAGE_BYTES_MAX;
  #chunks: Buffer[] = [];
  #bufferedBytes: number = 0;
  #aside: AsideListener | undefined;
  /** Those that have been decoded on the way to later ones, and not yet received. */
  #inbox: { message: PeerMessage; bytes: number }[] = [];
  #inboxBytes: number = 0;
  #neededBytes: number = ENVELOPE_BYTES;
  #wake: (() => void) | undefined;
  /** The wire has closed. What came before that is still received. */
  #end: Error | undefined;
  #silentBeats: number = 0;
  #cancelBeat: () => void;

  constructor(wire: Wire, clock: Clock) {
    this.#wire = wire;
    this.#clock = clock;
    this.#cancelBeat = clock.after(BEAT_MS, this.#beat, { keepAlive: false });
    wire.listen({
      data: (bytes) => this.#take(bytes),
      closed: (cause) => {
        this.#end ??= new ReplicationError(cause?.message ?? 'the peer closed the connection', {
          cause,
        });
        this.#wake?.();
      },
    });
  }

  /** The peer has proved itself, so it may send large messages, and is kept for as long as it answers. */
  trust(): void {
    this.#messageBytesMax = MESSAGE_BYTES_MAX;
  }

  /** The peer must have proved itself. If the listener throws, the channel closes. */
  listenAside(listener: AsideListener): void {
    this.#aside = listener;
    if (this.failure === undefined) this.#sort();
    else listener.closed();
  }

  /** Does nothing once the channel is closed. */
  send(message: PeerMessage): void {
    if (reach(Failpoint.PeerSend, { channel: this, message }) === true) return;
    if (this.failure === undefined) this.#wire.write(encodePeerMessage(message));
  }

  /** One call at a time. It rejects once the channel is closed. */
  async receive(): Promise<PeerMessage> {
    for (;;) {
      if (this.failure !== undefined) throw this.failure;
      try {
        const message = this.#takeFromInbox() ?? this.#next();
        if (message !== undefined && message.ping === undefined) return message;
        if (message !== undefined) continue;
        if (this.#end !== undefined) throw this.#end;
        await new Promise<void>((resolve) => (this.#wake = resolve));
      } catch (error) {
        this.close(error as Error);
      }
    }
  }

  async expect<Name extends keyof Bodies>(name: Name): Promise<Bodies[Name]> {
    const body = (await this.receive())[name];
    if (body === undefined) throw malformed(`another message where a ${name} was due`);
    return body as Bodies[Name];
  }

  close(reason: Error): void {
    if (this.failure !== undefined) return;
    this.failure = reason;
    this.#chunks = [];
    this.#inbox = [];
    this.#cancelBeat();
    this.#wire.close();
    this.#aside?.closed();
    this.#wake?.();
  }

  get isTrusted(): boolean {
    return this.#messageBytesMax === MESSAGE_BYTES_MAX;
  }

  #take(bytes: Buffer): void {
    if (this.failure !== undefined) return;
    if (this.isTrusted) this.#silentBeats = 0;
    this.#chunks.push(bytes);
    this.#bufferedBytes += bytes.length;
    // Flow control keeps an honest peer far below this. One that has just proved itself may be ahead.
    const limit = this.isTrusted ? 2 * MESSAGE_BYTES_MAX : 16 * STRANGER_MESSAGE_BYTES_MAX;
    if (this.#bufferedBytes + this.#inboxBytes > limit)
      return this.close(malformed('more than it was asked for'));
    if (this.#bufferedBytes < this.#neededBytes) return;
    if (this.#aside !== undefined) this.#sort();
    this.#wake?.();
  }

  /** Gives each whole message to the listener or to the inbox. */
  #sort(): void {
    try {
      while (this.failure === undefined) {
        const before = this.#bufferedBytes;
        const message = this.#next();
        if (message === undefined) return;
        const bytes = before - this.#bufferedBytes;
        if (message.fetch) this.#aside!.fetch(message.fetch);
        else if (message.fetched) this.#aside!.fetched(message.fetched);
        else {
          this.#inbox.push({ message, bytes });
          this.#inboxBytes += bytes;
        }
      }
    } catch (error) {
      this.close(error as Error);
    }
  }

  #takeFromInbox(): PeerMessage | undefined {
    const first = this.#inbox.shift();
    this.#inboxBytes -= first?.bytes ?? 0;
    return first?.message;
  }

  #next(): PeerMessage | undefined {
    if (this.#bufferedBytes < ENVELOPE_BYTES) return void (this.#neededBytes = ENVELOPE_BYTES);
    const length = peerMessageLength(this.#front(ENVELOPE_BYTES));
    if (length > this.#messageBytesMax)
      throw malformed(`a message of ${length} bytes, which is too long`);
    if (this.#bufferedBytes < length) return void (this.#neededBytes = length);
    const front = this.#front(length);
    if (front.length === length) this.#chunks.shift();
    else this.#chunks[0] = front.subarray(length);
    this.#bufferedBytes -= length;
    return decodePeerMessage(front.subarray(0, length));
  }

  /** Joins chunks until the first has `length` bytes. */
  #front(length: number): Buffer {
    const chunks = this.#chunks;
    let count = 0;
    for (let bytes = 0; bytes < length; count++) bytes += chunks[count]!.length;
    if (count > 1) chunks.splice(0, count, Buffer.concat(chunks.slice(0, count)));
    return chunks[0]!;
  }

  readonly #beat = (): void => {
    if (++this.#silentBeats > SILENT_BEATS_MAX) {
      return this.close(
        new ReplicationError(`the peer has not answered for ${SILENT_BEATS_MAX} s`),
      );
    }
    if (this.isTrusted) this.send({ ping: {} });
    this.#cancelBeat = this.#clock.after(BEAT_MS, this.#beat, { keepAlive: false });
  };
}
