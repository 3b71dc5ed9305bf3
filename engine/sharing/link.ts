/** The calls of an attached bucket, which go to whoever owns the folder, until this bucket does. */
import type { Codebook } from '../../format/codec/codebook.js';
import { ReadOnlyError } from '../../format/storage-errors.js';
import { BucketContext } from '../api/bucket-context.js';
import type { AnyCall } from '../api/calls/call.js';
import { ON_BUCKET } from '../api/calls/table.js';
import type { BucketStats } from '../api/calls/whole-store.js';
import type { CollectionRoute, OwnerLink, Route } from '../api/route.js';
import { type CollectionName, Origins } from '../store/index.js';
import { Asker } from './asker.js';
import { Attachment, type AttachmentEvents, NO_OWNER, type Origin } from './attachment.js';
import { runCall } from './call-names.js';
import type { Connection } from './handshake.js';
import { PendingCall } from './pending-call.js';
import { Watchdog } from './watchdog.js';

export interface LinkOptions {
  isReadOnly: boolean;
  /** Whether it looks for the next owner as soon as one goes, rather than at its next call. */
  isEager: boolean;
  /** Finds the next owner, which may be this bucket. It gives undefined once `signal` is aborted. */
  findOwner(signal: AbortSignal): Promise<Connection | BucketContext | undefined>;
  onError: ((error: Error) => void) | undefined;
}

export class Link implements OwnerLink, AttachmentEvents {
  readonly #route: Route;
  readonly #options: LinkOptions;
  /** In the order in which they were made. */
  readonly #pending: Set<PendingCall> = new Set();
  readonly #origins: Origins<Origin>;
  readonly #watchdog: Watchdog;
  readonly #asker: Asker;
  readonly #giveUp: AbortController = new AbortController();
  #attachment: Attachment | undefined;
  #search: Promise<void> | undefined;
  #lastId: number = 0;
  #mayHaveUnsyncedWrites: boolean = false;
  #onIdle: (() => void) | undefined;

  constructor(route: Route, options: LinkOptions) {
    const { clock } = route.runtime;
    this.#route = route;
    this.#options = options;
    this.#origins = new Origins(clock);
    this.#asker = new Asker(route);
    this.#watchdog = new Watchdog(clock, this.#pending, (pending, ms) =>
      this.#timeOut(pending, ms),
    );
  }

  get sent(): number {
    return this.#lastId + (this.#attachment?.connection.channel.sent ?? 0);
  }

  send(call: AnyCall, target: CollectionRoute | undefined, args: unknown[]): Promise<unknown> {
    const pending = new PendingCall(++this.#lastId, call, target, args);
    const { signal } = pending;
    if (this.#options.isReadOnly && call.effect !== 'none')
      throw new ReadOnlyError(`the bucket at ${this.#route.folder} was opened with readOnly`);
    signal?.throwIfAborted();
    const origin = this.#origins.current;
    const run = origin !== undefined && origin.attachment === this.#attachment ? origin.run : 0;
    pending.write(args, run, this.#attachment ?? NO_OWNER);
    const answer = new Promise((resolve, reject) => {
      pending.resolve = resolve;
      pending.reject = reject;
    });
    if (signal !== undefined) {
      const onAbort = (): void => this.callOff(pending, signal.reason);
      signal.addEventListener('abort', onAbort);
      pending.stopListening = () => signal.removeEventListener('abort', onAbort);
    }
    if (call.effect !== 'none') this.#mayHaveUnsyncedWrites = true;
    if (this.#pending.add(pending).size === 1) this.#keepProcessAlive();
    this.#watchdog.watch(pending);
    if (this.#attachment !== undefined) this.#attachment.offer(pending);
    else this.#lookForOwner();
    return answer;
  }

  sendAndWait(call: AnyCall, args: unknown[]): unknown {
    return this.#asker.ask(this.#attachment?.connection, call, args);
  }

  stats(vbuckets: boolean): BucketStats {
    return this.#asker.stats(this.#attachment?.connection, vbuckets);
  }

  codebookOf({ scope, name }: CollectionName): Codebook | undefined {
    return this.#attachment?.offers.get(scope, name);
  }

  async start(connection: Connection): Promise<void> {
    this.#attach(connection);
    // `stats` then has something to show if no owner ever answers it.
    this.#asker.remember(await this.#route.call(ON_BUCKET.stats, false));
  }

  async close(): Promise<void> {
    try {
      for (const pending of this.#pending)
        if (pending.call.endsAtClose) this.callOff(pending, this.#route.closing.reason);
      while (this.#pending.size > 0) await new Promise<void>((resolve) => (this.#onIdle = resolve));
      if (this.#mayHaveUnsyncedWrites && this.#route.context === undefined)
        await this.send(ON_BUCKET.persisted, undefined, []);
    } finally {
      this.#giveUp.abort();
      await this.#search;
      this.#attachment?.close();
      this.#rest();
    }
  }

  heard(): void {
    this.#watchdog.heard();
  }

  settle(pending: PendingCall, isFulfilled: boolean, value: unknown): void {
    if (pending.isSettled) return;
    this.#forget(pending);
    if (isFulfilled) pending.resolve(value);
    else pending.reject(value);
  }

  /** Only the owner knows whether it is too late to call off a write. */
  callOff(pending: PendingCall, reason: unknown): void {
    pending.note(0, reason);
    this.#attachment?.abort(pending);
    if (!pending.isSent || pending.call.effect === 'none') this.settle(pending, false, reason);
  }

  ended(delivered: number, isSynced: boolean): void {
    const last = this.#attachment!;
    this.#attachment = undefined;
    for (const pending of this.#pending) {
      const loss = pending.lossAfter(delivered);
      if (loss !== undefined) this.settle(pending, false, loss);
      else if (pending.reasons?.has(0)) this.settle(pending, false, pending.reasons.get(0));
      else pending.reset(last);
    }
    if (isSynced)
      this.#mayHaveUnsyncedWrites = [...this.#pending].some(({ call }) => call.effect !== 'none');
    this.#keepProcessAlive();
    if (this.#pending.size > 0 || (this.#options.isEager && !this.#route.closing.aborted))
      this.#lookForOwner();
  }

  #forget(pending: PendingCall): void {
    pending.isSettled = true;
    pending.stopListening?.();
    this.#pending.delete(pending);
    if (this.#pending.size > 0) return;
    this.#keepProcessAlive();
    this.#onIdle?.();
  }

  #timeOut(pending: PendingCall, ms: number): void {
    const pid = this.#attachment?.connection.pid;
    const { folder } = this.#route;
    const cause =
      pid === undefined
        ? `no owner of ${folder} could be reached`
        : `process ${pid}, which owns ${folder}, has not answered`;
    this.#attachment?.abort(pending);
    this.settle(pending, false, pending.timeoutAfter(ms, cause));
  }

  #keepProcessAlive(): void {
    const isBusy = this.#pending.size > 0;
    this.#attachment?.connection.channel.keepProcessAlive(isBusy);
    this.#watchdog.keepProcessAlive(isBusy && this.#attachment === undefined);
  }

  #lookForOwner(): void {
    this.#search ??= this.#options.findOwner(this.#giveUp.signal).then(
      (found) => {
        this.#search = undefined;
        if (found instanceof BucketContext) this.#takeOver(found);
        else if (found !== undefined) this.#attach(found);
      },
      (error: Error) => {
        // The next call looks again.
        this.#search = undefined;
        for (const pending of this.#pending) this.settle(pending, false, error);
        this.#options.onError?.(error);
      },
    );
  }

  #attach(connection: Connection): void {
    const attachment = (this.#attachment = new Attachment(
      connection,
      this.#route,
      this.#origins,
      this,
    ));
    this.#keepProcessAlive();
    this.#watchdog.heard();
    for (const pending of this.#pending) attachment.offer(pending);
    attachment.start();
  }

  /** The calls that were waiting run here, in their order, before any new one can. */
  #takeOver(context: BucketContext): void {
    this.#route.context = context;
    for (const pending of this.#pending) {
      this.#forget(pending);
      this.#runHere(pending, context).then(pending.resolve, pending.reject);
    }
    this.#rest();
  }

  async #runHere(pending: PendingCall, context: BucketContext): Promise<unknown> {
    const { call, target, signal, transcoder } = pending;
    const args = pending.sentArguments();
    const run = (): unknown => runCall(call, target?.access ?? context, args, signal, transcoder);
    return pending.scope === undefined ? run() : pending.scope.runInAsyncScope(run);
  }

  #rest(): void {
    this.#origins.rest();
    this.#asker.close();
  }
}
