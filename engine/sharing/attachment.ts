/** An attached bucket's time with one owner: the calls that it has sent there, and what that owner keeps for it. */
import { Codebook } from '../../format/codec/codebook.js';
import type { StoredCodebook } from '../../format/manifest.js';
import { SnapshotClosedError, TransactionEndedError } from '../../format/storage-errors.js';
import { Kept } from '../api/calls/call.js';
import type { Undecoded } from '../api/deferral.js';
import type { Route } from '../api/route.js';
import { decodeLater } from '../api/values.js';
import type { Origins } from '../store/index.js';
import { CallWindow } from './call-window.js';
import type { Channel } from './channel.js';
import type { Connection } from './handshake.js';
import { ownerLost, type PendingCall } from './pending-call.js';
import { FromOwner, ProtocolError, ToOwner } from './protocol.js';
import { messageOf, type Receiver, type Sender, ValueReader } from './values.js';
import { type Frame, frameOf } from './wire.js';
import { ByCollection } from './by-collection.js';

export interface AttachmentEvents {
  heard(): void;
  settle(pending: PendingCall, isFulfilled: boolean, value: unknown): void;
  callOff(pending: PendingCall, reason: unknown): void;
  /** `delivered` is the number of frames that the owner may have acted on without an answer. */
  ended(delivered: number, isSynced: boolean): void;
}

/** One run of the function of a transaction or an update. */
export interface Origin {
  attachment: Attachment;
  run: number;
}

interface Remote {
  attachment: Attachment;
  id: number;
  isReleased: boolean;
}

const remotes: WeakMap<Kept, Remote> = new WeakMap();
/** A user may drop a snapshot or a feed, and never close it. */
const abandoned: FinalizationRegistry<() => void> = new FinalizationRegistry((release) =>
  release(),
);

/** For a message that is made while there is no owner. */
export const NO_OWNER: Sender = { idOf: (thing) => (thing instanceof Kept ? idOfKept(thing) : 0) };

/** Throws if what the owner kept has ended. */
function idOfKept(kept: Kept): number {
  const { attachment, id, isReleased } = remotes.get(kept)!;
  if (isReleased && kept.kind === 'transaction')
    throw new TransactionEndedError('the transaction has ended: use it only inside its function');
  if (isReleased) throw new SnapshotClosedError('the snapshot is closed');
  if (attachment.hasEnded) throw ownerLost();
  return id;
}

export class Attachment implements Sender, Receiver {
  readonly offers: ByCollection<Codebook> = new ByCollection();
  readonly connection: Connection;
  readonly bucketName: string;
  readonly #channel: Channel;
  readonly #route: Route;
  readonly #origins: Origins<Origin>;
  readonly #events: AttachmentEvents;
  /** A call stays here until the owner has answered it, even if its caller has been answered before. */
  readonly #sent: Map<unknown, PendingCall> = new Map();
  /** The functions of updates and transactions may make other calls, which must not wait behind those. */
  readonly #plainCalls: CallWindow = new CallWindow((pending) => this.#transmit(pending));
  readonly #callsWithFunctions: CallWindow = new CallWindow((pending) => this.#transmit(pending));
  readonly #codebooks: Map<unknown, Codebook> = new Map();
  readonly #codebookIds: Map<Codebook, number> = new Map();
  readonly #values: ValueReader = new ValueReader(this);
  readonly #loss: AbortController = new AbortController();
  /** The call whose message is being read. */
  #reading: PendingCall | undefined;

  constructor(
    connection: Connection,
    route: Route,
    origins: Origins<Origin>,
    events: AttachmentEvents,
  ) {
    this.connection = connection;
    this.bucketName = route.name;
    this.#channel = connection.channel;
    this.#route = route;
    this.#origins = origins;
    this.#events = events;
  }

  start(): void {
    const channel = this.#channel;
    channel.onReady = () => this.#takeMessages();
    channel.onClosed = () => this.#end(channel.delivered, false);
    this.#takeMessages();
    if (channel.isClosed) channel.onClosed();
  }

  get hasEnded(): boolean {
    return this.#loss.signal.aborted;
  }

  offer(pending: PendingCall): void {
    this.#windowOf(pending).offer(pending);
  }

  abort({ id, isSent }: PendingCall): void {
    if (isSent) this.#channel.send(frameOf(ToOwner.Abort, id));
  }

  close(): void {
    this.#channel.flush();
    this.#end(this.#channel.delivered, false);
  }

  idOf(thing: Kept | Codebook): number {
    return thing instanceof Kept ? idOfKept(thing) : (this.#codebookIds.get(thing) ?? 0);
  }

  kept(id: number, kind: Kept['kind']): Kept {
    const remote = { attachment: this, id, isReleased: false };
    const release = this.#releaseOf(remote);
    const kept = new Kept(kind, undefined, release, this.#loss.signal);
    remotes.set(kept, remote);
    if (kind !== 'transaction') abandoned.register(kept, release);
    if (this.#reading?.isSettled && kind !== 'transaction') release();
    return kept;
  }

  codebook(id: number): Codebook {
    return this.#codebooks.get(id)!;
  }

  content(undecoded: Undecoded): unknown {
    const { call, transcoder, isSettled } = this.#reading!;
    return call.decodes && !isSettled
      ? decodeLater(undecoded, transcoder, this.#route.folder)
      : undecoded;
  }

  reason(run: number): unknown {
    return this.#reading?.reasons?.get(run);
  }

  /** Apart from `kept`, so that the function does not keep what it releases from being collected. */
  #releaseOf(remote: Remote): () => void {
    return () => {
      if (!remote.isReleased) this.#channel.send(frameOf(ToOwner.Release, remote.id));
      remote.isReleased = true;
    };
  }

  #windowOf({ call }: PendingCall): CallWindow {
    return call.awaitsCallback ? this.#callsWithFunctions : this.#plainCalls;
  }

  #transmit(pending: PendingCall): void {
    this.#sent.set(pending.id, pending);
    pending.isSent = true;
    const number = this.#channel.send(pending.frame);
    if (!pending.call.awaitsCallback) pending.decidedBy = number;
  }

  #takeMessages(): void {
    this.#events.heard();
    try {
      for (let frame; !this.hasEnded && (frame = this.#channel.take()) !== undefined;)
        this.#handle(frame);
    } catch {
      this.#end(this.#channel.delivered, false);
    }
  }

  #handle(frame: Frame): void {
    const kind = frame.next();
    if (kind === FromOwner.Beat) return;
    const id = frame.next();
    if (kind === FromOwner.Farewell) return this.#end(0, id === true);
    if (kind === FromOwner.Offer)
      return void this.offers.set(frame.next(), frame.next(), this.codebook(id as number));
    if (kind === FromOwner.Codebook) {
      const codebook = new Codebook(frame.next<StoredCodebook>());
      this.#codebooks.set(id, codebook);
      return void this.#codebookIds.set(codebook, id as number);
    }
    const pending = (this.#reading = this.#sent.get(id));
    if (kind === FromOwner.Callback) {
      const run = frame.next<number>();
      const argument = frame.next(this.#values);
      return run === 0
        ? this.#tellProgress(pending, argument)
        : void this.#run(pending, run, argument);
    }
    if (pending === undefined) throw new ProtocolError('an answer is to no call');
    this.#sent.delete(id);
    try {
      this.#events.settle(pending, kind === FromOwner.Result, frame.next(this.#values));
    } catch (error) {
      // Its transcoder has failed.
      this.#events.settle(pending, false, error);
    }
    this.#reading = undefined;
    this.#windowOf(pending).free(pending);
  }

  #tellProgress(pending: PendingCall | undefined, progress: unknown): void {
    if (pending === undefined || pending.isSettled || pending.reasons !== undefined) return;
    try {
      pending.scope!.runInAsyncScope(pending.callback!, undefined, progress);
    } catch (error) {
      this.#events.callOff(pending, error);
    }
  }

  async #run(pending: PendingCall | undefined, run: number, argument: unknown): Promise<void> {
    const origin = { attachment: this, run };
    let answer: Buffer | undefined;
    if (pending?.isSettled === false) {
      pending.startRun(run);
      try {
        const work = (): unknown => pending.callback!(argument);
        // Following a function slows every promise. So an update's is followed only if updates could
        // otherwise fill the window, and all wait for further ones that cannot be sent.
        const isFollowed = argument instanceof Kept || this.#callsWithFunctions.isHalfFull;
        const result = await pending.scope!.runInAsyncScope(() =>
          isFollowed ? this.#origins.run(origin, work) : work(),
        );
        if (!pending.isSettled) answer = messageOf(ToOwner.Return, run, result, this);
      } catch (error) {
        pending.note(run, error);
      }
      this.#origins.end(origin);
    }
    if (argument instanceof Kept) remotes.get(argument)!.isReleased = true;
    const number = this.#channel.send(answer ?? frameOf(ToOwner.Throw, run));
    if (answer !== undefined && pending!.lastRun === run) pending!.decidedBy = number;
  }

  #end(delivered: number, isSynced: boolean): void {
    if (this.hasEnded) return;
    this.#loss.abort(ownerLost());
    this.#channel.close();
    this.#events.ended(delivered, isSynced);
  }
}
