/**
 * The owner's side of one attached bucket. It starts the calls in the order in which they come, and takes
 * no further one while those under way, or their answers, take too much memory.
 *
 * With the largest messages and documents, these limits keep one bucket's cost under 400 MiB. On top of
 * that come its transactions, snapshots and feeds, and the answer to one `lookupIn` or one sample.
 */
import { AsyncResource } from 'node:async_hooks';
import { BucketClosedError } from '../../format/storage-errors.js';
import { BucketContext } from '../api/bucket-context.js';
import { type AnyCall, Kept } from '../api/calls/call.js';
import type { Isolation } from '../api/calls/isolation.js';
import { Deferral } from '../api/deferral.js';
import { DocumentAccess } from '../api/document-access.js';
import { CollectionName } from '../store/index.js';
import { BUCKET_CALLS, COLLECTION_CALLS, runCall } from './call-names.js';
import type { Channel } from './channel.js';
import { CallersReason } from './errors.js';
import { Holdings } from './holdings.js';
import {
  BEAT_MS,
  CALL_BYTES,
  CALLS_BYTES_MAX,
  FromOwner,
  ProtocolError,
  type Terms,
  ToOwner,
  VALUE_BYTES,
} from './protocol.js';
import { MessageWriter, messageOf, type Receiver, ValueReader } from './values.js';
import { type Frame, frameOf } from './wire.js';
import { ByCollection } from './by-collection.js';
import type { Codebook } from '../../format/codec/codebook.js';
import { NAME_LENGTH_MAX } from '../../format/limits.js';

const MIB: number = 1024 * 1024;
/** Each may come back with the largest document. */
const FETCHES_MAX: number = 4;
/** With this much unsent, it starts no call. */
const UNSENT_BYTES_HIGH: number = MIB;
/** Calls that waited for keys may all be answered at once. If that comes to this much, the bucket is cut off. */
const UNSENT_BYTES_MAX: number = 128 * MIB;
const CALLS_PER_CLOCK_READING: number = 32;
/** How long `close` waits for a bucket to read its farewell. */
const FAREWELL_MS_MAX: number = 1000;
/** After this the connection is ended, since a write that the bucket does not take keeps the process alive. */
const LINGER_MS_MAX: number = 5000;
const BEAT: Buffer = frameOf(FromOwner.Beat);

/** A call that did not end at once. */
interface Started {
  call: AnyCall;
  bytes: number;
  stop: AbortController | undefined;
  isFetching: boolean;
}

interface Known {
  access: DocumentAccess;
  offered: Codebook | undefined;
}

export class Session implements Receiver {
  readonly isBucket: boolean;
  readonly #channel: Channel;
  readonly #context: BucketContext;
  readonly #holdings: Holdings;
  readonly #onEnd: () => void;
  /** Whatever wakes the session, a call must not seem to come from another's transaction. */
  readonly #scope: AsyncResource = new AsyncResource('settledb');
  readonly #started: Map<unknown, Started> = new Map();
  readonly #collections: ByCollection<Known> = new ByCollection();
  readonly #values: ValueReader = new ValueReader(this);
  #state: 'serving' | 'winding-down' | 'stopped' = 'serving';
  #startedBytes: number = 0;
  #fetches: number = 0;
  #isPacing: boolean = false;
  #isHeldUp: boolean = false;
  #isBeating: boolean = false;
  /** It has left a call for the next owner. */
  #hasPutOff: boolean = false;
  /** Of the call whose arguments are being read. */
  #reading: { id: unknown; call: AnyCall } | undefined;
  #onIdle: (() => void) | undefined;

  constructor(
    channel: Channel,
    { store, replicaSet, guests }: BucketContext,
    terms: Terms,
    onEnd: () => void,
  ) {
    this.isBucket = terms.isBucket;
    this.#channel = channel;
    this.#holdings = new Holdings((frame) => this.#send(frame));
    this.#context = new BucketContext(store, replicaSet, terms.waitIfBusy, this.#holdings.locks);
    this.#context.guests = guests;
    this.#onEnd = onEnd;
  }

  get holdsAnything(): boolean {
    return (
      this.#holdings.needsThisOwner || [...this.#started.values()].some(({ call }) => call.holds)
    );
  }

  start(): void {
    this.#channel.onReady = this.#wake;
    this.#channel.onClosed = () => {
      this.stop();
      for (const { stop } of this.#started.values()) stop?.abort(new CallersReason(0));
      this.#onEnd();
    };
    this.#wake();
  }

  /** From now on, calls that would take a key or a snapshot are left for the next owner. */
  windDown(): void {
    if (this.#state === 'serving') this.#state = 'winding-down';
  }

  /** From now on, all calls are. */
  stop(): void {
    this.#state = 'stopped';
    this.#holdings.releaseAll();
    this.#keepBeating();
    this.#wake();
  }

  /** The store has been closed. */
  async sayFarewell(isSynced: boolean): Promise<void> {
    const channel = this.#channel;
    const { clock } = this.#context.store.runtime;
    while ([...this.#started.values()].some(({ call }) => call.effect === 'once'))
      await new Promise<void>((resolve) => (this.#onIdle = resolve));
    if (channel.isClosed) return;
    if (!this.isBucket) return channel.close();
    channel.send(frameOf(FromOwner.Farewell, isSynced));
    // The bucket closes the connection. If this side did at once, answers that are still unsent would be lost.
    const stopLingering = clock.after(LINGER_MS_MAX, () => channel.close(), { keepAlive: false });
    await new Promise<void>((resolve) => {
      const cancelTimer = clock.after(FAREWELL_MS_MAX, resolve);
      channel.onClosed = () => {
        cancelTimer();
        stopLingering();
        resolve();
      };
    });
  }

  kept(id: number): Kept {
    return this.#holdings.kept(id);
  }

  codebook(id: number): Codebook {
    return this.#holdings.codebook(id);
  }

  callback(): (argument: unknown) => unknown {
    const { id, call } = this.#reading!;
    if (call.awaitsCallback) return (argument) => this.#runAtCaller(id, argument);
    return (argument) => {
      this.#callBack(id, 0, argument);
    };
  }

  readonly #wake = (): void => this.#scope.runInAsyncScope(this.#takeMessages);

  readonly #takeMessages = (): void => {
    const channel = this.#channel;
    try {
      if (this.#state === 'stopped') channel.discardInput();
      for (let count = 1; !(this.#isHeldUp = this.#mustWait()); count++) {
        const frame = channel.take();
        if (frame === undefined) break;
        this.#handle(frame);
        if (count % CALLS_PER_CLOCK_READING === 0) this.#pace();
      }
    } catch {
      // What a call itself throws has been answered, so the message was not one of the protocol's.
      this.#state = 'stopped';
      return channel.close();
    }
    channel.setPaused(this.#isHeldUp);
    if (this.#isHeldUp) this.#keepBeating();
    channel.flush();
  };

  #mustWait(): boolean {
    return (
      this.#state !== 'stopped' &&
      (this.#isPacing ||
        this.#fetches >= FETCHES_MAX ||
        this.#startedBytes >= CALLS_BYTES_MAX ||
        this.#channel.unsentBytes >= UNSENT_BYTES_HIGH)
    );
  }

  #pace(): void {
    const pause = this.#context.store.runtime.pacer.pause();
    this.#isPacing = pause !== undefined;
    void pause?.then(() => {
      this.#isPacing = false;
      this.#wake();
    });
  }

  #handle(frame: Frame): void {
    const kind = frame.next();
    const id = frame.next();
    switch (kind) {
      case ToOwner.Call:
        return this.#start(id, frame);
      case ToOwner.Return: {
        const result = frame.next(this.#values);
        return this.#holdings.endRun(id)?.resolve(result);
      }
      case ToOwner.Throw:
        return this.#holdings.endRun(id)?.reject(new CallersReason(id as number));
      case ToOwner.Abort:
        return this.#started.get(id)?.stop?.abort(new CallersReason(0));
      case ToOwner.Release:
        return this.#holdings.release(id);
    }
    throw new ProtocolError('a message is of no known kind');
  }

  #start(id: unknown, frame: Frame): void {
    const name = frame.next();
    const origin = frame.next();
    const scope = frame.next();
    const collection = frame.next();
    const isolation = frame.next();
    const call = (scope === undefined ? BUCKET_CALLS : COLLECTION_CALLS).get(name);
    if (call === undefined || typeof id !== 'number' || this.#started.has(id))
      throw new ProtocolError('a call has no known name, or no id of its own');
    const on =
      scope === undefined ? this.#context : this.#accessTo(scope, collection, isolation, call);
    const isIsolated = on instanceof DocumentAccess && on.isIsolated;
    if (this.#state === 'winding-down' && !isIsolated && origin === 0 && this.#putsOff(call))
      return;
    this.#reading = { id, call };
    const args = frame.rest(this.#values);
    const stop = call.stoppable && new AbortController();
    const deferral = call.decodes && new Deferral();
    const run = origin === 0 ? undefined : this.#holdings.runs.get(origin);
    let outcome: unknown;
    try {
      outcome =
        run === undefined
          ? runCall(call, on, args, stop?.signal, deferral)
          : run.within(() => runCall(call, on, args, stop?.signal, deferral));
    } catch (error) {
      return this.#answer(FromOwner.Failure, id, call, error);
    }
    if (!(outcome instanceof Promise)) return this.#answer(FromOwner.Result, id, call, outcome);
    const started = {
      call,
      bytes: CALL_BYTES + frame.length + VALUE_BYTES * frame.values,
      stop,
      isFetching: call.fetches !== undefined,
    };
    this.#follow(id, started, outcome);
    // A call that waits for a key must not hold up the one that would free it.
    const mayWait = call.fetches === 'later' || isIsolated;
    if (started.isFetching && mayWait)
      this.#context.store.runtime.clock.nextTurn(() => this.#endFetch(started));
  }

  /** Later writes stay behind one that was put off, unless the bucket may need them to finish with what it holds. */
  #putsOff(call: AnyCall): boolean {
    const isPutOff =
      call.holds === true || (this.#hasPutOff && call.effect !== 'none' && !this.holdsAnything);
    this.#hasPutOff ||= isPutOff;
    if (isPutOff) this.#keepBeating();
    return isPutOff;
  }

  #accessTo(scope: unknown, name: unknown, isolation: unknown, call: AnyCall): DocumentAccess {
    if (typeof scope !== 'string' || typeof name !== 'string')
      throw new ProtocolError('a collection has no name');
    const known = this.#collections.get(scope, name) ?? this.#meet(scope, name);
    if (call.effect === 'once') this.#offerCodebook(known);
    const plain = known.access;
    if (isolation === undefined) return plain;
    const { reader, writer } = this.kept(isolation as number).value as Isolation;
    return new DocumentAccess(this.#context, plain.collection, reader, writer);
  }

  #meet(scope: string, name: string): Known {
    const known = {
      access: new DocumentAccess(this.#context, new CollectionName(scope, name)),
      offered: undefined,
    };
    return scope.length + name.length > 2 * NAME_LENGTH_MAX
      ? known
      : this.#collections.set(scope, name, known);
  }

  #offerCodebook(known: Known): void {
    const { collection } = known.access;
    const codebook = this.#context.store.writer.codebookOf(collection);
    if (codebook === undefined || codebook === known.offered) return;
    known.offered = codebook;
    this.#send(
      frameOf(FromOwner.Offer, this.#holdings.idOf(codebook), collection.scope, collection.name),
    );
  }

  #follow(id: number, started: Started, outcome: Promise<unknown>): void {
    this.#started.set(id, started);
    this.#startedBytes += started.bytes;
    if (started.isFetching) this.#fetches++;
    this.#keepBeating();
    outcome.then(
      (result) => this.#finish(FromOwner.Result, id, started, result),
      (error: unknown) => this.#finish(FromOwner.Failure, id, started, error),
    );
  }

  #finish(kind: number, id: number, started: Started, value: unknown): void {
    this.#started.delete(id);
    this.#startedBytes -= started.bytes;
    this.#answer(kind, id, started.call, value);
    this.#endFetch(started);
    this.#onIdle?.();
  }

  #endFetch(started: Started): void {
    if (started.isFetching) this.#fetches--;
    started.isFetching = false;
    if (this.#isHeldUp && !this.#mustWait()) this.#wake();
  }

  #answer(kind: number, id: number, call: AnyCall, value: unknown): void {
    let frame: Buffer;
    try {
      frame = messageOf(kind, id, value, this.#holdings);
    } catch (error) {
      frame = messageOf(FromOwner.Failure, id, error, this.#holdings);
    }
    if (this.#state !== 'stopped') return this.#send(frame);
    this.#holdings.releaseAll();
    // Any other call is made again, since its answer may only show that this owner has let go.
    if (call.effect === 'once' && !(value instanceof BucketClosedError)) this.#send(frame);
  }

  async #runAtCaller(callId: unknown, argument: unknown): Promise<unknown> {
    const holdings = this.#holdings;
    // The function has not run, so the next owner can run it.
    if (this.#state === 'stopped') throw new BucketClosedError('the owner is closing');
    const id = holdings.newId();
    this.#callBack(callId, id, argument);
    const keptId = argument instanceof Kept ? holdings.lastId : undefined;
    const scope = new AsyncResource('settledb');
    const within = <Result>(work: () => Result): Result => scope.runInAsyncScope(work);
    return new Promise((resolve, reject) =>
      holdings.runs.set(id, { resolve, reject, within, keptId }),
    );
  }

  #callBack(callId: unknown, run: number, argument: unknown): void {
    const writer = new MessageWriter(this.#holdings).value(FromOwner.Callback);
    this.#send(writer.value(callId).value(run).value(argument).finish());
  }

  #send(frame: Buffer): void {
    const channel = this.#channel;
    if (channel.unsentBytes > UNSENT_BYTES_MAX) channel.close();
    else channel.send(frame);
  }

  #keepBeating(): void {
    if (this.#isBeating) return;
    this.#isBeating = true;
    this.#context.store.runtime.clock.after(BEAT_MS, this.#beat, { keepAlive: false });
  }

  readonly #beat = (): void => {
    const channel = this.#channel;
    this.#isBeating = false;
    const isAwaited = this.#isHeldUp || this.#state !== 'serving' || this.#started.size > 0;
    if (channel.isClosed || !isAwaited) return;
    if (channel.unsentBytes === 0) channel.send(BEAT);
    this.#keepBeating();
  };
}
