/** A call of an attached bucket, from when it is made until it is answered. */
import { AsyncResource } from 'node:async_hooks';
import {
  AmbiguousTimeoutError,
  DurabilityAmbiguousError,
  UnambiguousTimeoutError,
  ValueTooLargeError,
} from '../../format/errors.js';
import { OwnerLostError } from '../../format/storage-errors.js';
import { type AnyCall, Kept } from '../api/calls/call.js';
import type { CollectionRoute } from '../api/route.js';
import type { Transcoder } from '../api/transcoders.js';
import { NAMES } from './call-names.js';
import { REQUEST_BYTES_MAX, REQUEST_VALUES_MAX, ToOwner } from './protocol.js';
import { MessageWriter, type Receiver, type Sender, ValueReader } from './values.js';
import { Frame } from './wire.js';

const NOT_SENT: number = Infinity;
/** The values of a call's message before its arguments. */
const HEAD_VALUES: number = 7;

export class PendingCall {
  readonly id: number;
  readonly call: AnyCall;
  readonly target: CollectionRoute | undefined;
  /** The arguments that stay with the caller. */
  readonly signal: AbortSignal | undefined;
  readonly transcoder: Transcoder | undefined;
  readonly callback: ((argument: unknown) => unknown) | undefined;
  /** The caller's async context, which its function runs in. */
  readonly scope: AsyncResource | undefined;
  readonly timeoutMs: number | undefined;
  frame!: Buffer;
  resolve!: (result: unknown) => void;
  reject!: (reason: unknown) => void;
  /** It uses something that the present owner keeps, or a transaction's function has made it. */
  isBoundToOwner: boolean = false;
  isSent: boolean = false;
  isSettled: boolean = false;
  /** The watchdog's count when it was made. */
  madeAt: number = 0;
  /** The number of the frame after which it may take effect. */
  decidedBy: number = NOT_SENT;
  /** The id of its function's latest run, or 0 before the first. */
  lastRun: number = 0;
  /** What its runs have thrown, and under 0 why it was called off. */
  reasons: Map<number, unknown> | undefined;
  stopListening: (() => void) | undefined;

  /** It takes out of `args` what is not sent. */
  constructor(id: number, call: AnyCall, target: CollectionRoute | undefined, args: unknown[]) {
    this.id = id;
    this.call = call;
    this.target = target;
    this.signal = call.stoppable && (args.shift() as AbortSignal | undefined);
    this.transcoder = call.decodes && (args.pop() as Transcoder | undefined);
    this.callback = call.awaitsCallback || call.stoppable ? args.findLast(isFunction) : undefined;
    this.scope = this.callback && new AsyncResource('settledb');
    const timeout =
      target?.timeoutMs ?? (args.at(-1) as { timeout?: unknown } | undefined)?.timeout;
    this.timeoutMs = typeof timeout === 'number' && timeout > 0 ? timeout : undefined;
  }

  note(run: number, reason: unknown): void {
    (this.reasons ??= new Map()).set(run, reason);
  }

  /** `origin` is the run of a transaction's function that makes the call, or 0. */
  write(args: readonly unknown[], origin: number, sender: Sender): void {
    const { collection, isolation } = this.target ?? {};
    const writer = new MessageWriter(sender, REQUEST_VALUES_MAX);
    writer.value(ToOwner.Call).value(this.id).value(NAMES.get(this.call)).value(origin);
    writer
      .value(collection?.scope)
      .value(collection?.name)
      .value(isolation && sender.idOf(isolation));
    this.frame = writer.arguments(args).finish();
    if (this.frame.length > REQUEST_BYTES_MAX)
      throw new ValueTooLargeError(
        `the call takes ${this.frame.length} bytes, which is too much to send to the store's owner`,
      );
    this.isBoundToOwner = origin !== 0 || isolation !== undefined || args[0] instanceof Kept;
  }

  /** The arguments that were sent, as the owner whose codebooks `last` has would have read them. */
  sentArguments(last?: Receiver): unknown[] {
    const receiver: Receiver = {
      callback: () => this.callback,
      codebook: (id) => last!.codebook!(id),
    };
    return new Frame(this.frame).rest(new ValueReader(receiver)).slice(HEAD_VALUES);
  }

  /** Makes it fit for the next owner, which has none of the last one's codebooks under their numbers. */
  reset(last: Receiver): void {
    this.write(this.sentArguments(last), 0, { idOf: () => 0 });
    this.isSent = false;
    this.decidedBy = NOT_SENT;
  }

  startRun(run: number): void {
    this.lastRun = run;
    this.decidedBy = NOT_SENT;
  }

  /**
   * Why it cannot be made again now that the owner has gone, if it cannot. `delivered` is the number of
   * frames that the owner may have acted on without an answer.
   */
  lossAfter(delivered: number): Error | undefined {
    if (this.#mayHaveTakenEffect(delivered)) {
      return new DurabilityAmbiguousError(
        "the store's owner went away before it answered, so the write may or may not have taken effect",
      );
    }
    if (this.isBoundToOwner || this.lastRun !== 0) return ownerLost();
    return undefined;
  }

  timeoutAfter(ms: number, cause: string): Error {
    const silence = `${cause} for ${ms} ms`;
    if (this.call.effect === 'none' || !this.isSent) return new UnambiguousTimeoutError(silence);
    // A transaction's write is no exception: the function may catch this error, and go on to commit.
    return this.decidedBy === NOT_SENT
      ? new UnambiguousTimeoutError(`${silence}; nothing was written`)
      : new AmbiguousTimeoutError(`${silence}, and may still carry the call out`);
  }

  #mayHaveTakenEffect(delivered: number): boolean {
    return (
      this.call.effect === 'once' &&
      this.target?.isolation === undefined &&
      this.decidedBy <= delivered
    );
  }
}

export function ownerLost(): OwnerLostError {
  return new OwnerLostError(
    "the store's owner has changed, which ends a snapshot, a transaction or an update; nothing was written",
  );
}

function isFunction(value: unknown): value is (argument: unknown) => unknown {
  return typeof value === 'function';
}
