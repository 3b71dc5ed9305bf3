/**
 * One client's socket: requests in, replies out.
 *
 * Invariant: all that a connection holds is in the server's memory budget. It stops reading while it
 * waits for memory, while too much is in flight, or while the client is not taking its replies.
 */
import type { Socket } from 'node:net';
import { carryOut, type Command, failureReply } from './dispatch.js';
import { type Admitted, Inbox } from './inbox.js';
import { Account, type Grant } from './memory/account.js';
import { Outbox } from './outbox.js';
import { encodeMapPush, MalformedFrame, statusIn } from './protocol/frame.js';
import { shuttingDown, Status } from './protocol/status.js';
import type { Service } from './service.js';
import { Feature, Session } from './session.js';

export const LOGIN_MS_MAX: number = 10_000;
/** How long a client gets to close its side, once it has been sent everything. */
const LINGER_MS: number = 1000;

/** A request in flight weighs its bytes, but at least enough that only 1,024 fit, or 16 reads. */
const LOAD_MAX: number = 64 * 1024 * 1024;
const WEIGHT_MIN: number = LOAD_MAX / 1024;
const READ_WEIGHT: number = LOAD_MAX / 16;

/**
 * A stopping server keeps a connection this long after its last answer. The SDK retries a request
 * that is refused meanwhile, but not one that meets a closed connection.
 */
const PARTING_MS: number = 250;

export class Connection {
  readonly closed: Promise<void>;
  readonly #socket: Socket;
  readonly #session: Session;
  readonly #account: Account;
  readonly #inbox: Inbox;
  readonly #outbox: Outbox;
  /** One of the unsent replies is true only if this node still has its vBuckets. */
  #speaksOfData: boolean = false;
  #load: number = 0;
  #isTurnDue: boolean = false;
  /** Of the last answer about documents, other than a refusal to be retried. */
  #answeredAt: number = -Infinity;
  #partingTimer: NodeJS.Timeout | undefined;
  /** While `draining`, new requests are told to try again. From `ending` on, they are not read. */
  #state: 'open' | 'draining' | 'ending' | 'ended' = 'open';

  constructor(socket: Socket, service: Service) {
    const { counters, memory, settings } = service;
    const session = (this.#session = new Session(service));
    this.#socket = socket;
    this.#account = new Account(memory, {
      isAwaited: () => this.#inbox.awaitsClient || !this.#outbox.isEmpty,
      evict: () => socket.destroy(),
    });
    this.#inbox = new Inbox(session, this.#account, this.#turnSoon);
    this.#outbox = new Outbox(socket, this.#account, this.#turn);
    counters.connections++;
    const loginTimer = setTimeout(() => session.login === 'done' || socket.destroy(), LOGIN_MS_MAX);
    this.closed = new Promise((resolve) => {
      socket.once('close', () => {
        this.#state = 'ended';
        clearTimeout(loginTimer);
        clearTimeout(this.#partingTimer);
        session.scans.clear();
        this.#inbox.close();
        this.#outbox.clear();
        this.#account.close();
        counters.connections--;
        resolve();
      });
    });
    socket.setNoDelay().setTimeout(settings.idleTimeout);
    socket.on('timeout', () => this.#isBusy || socket.destroy());
    socket.on('data', (chunk: Buffer) => {
      counters.receivedBytes += chunk.length;
      if (!this.#isReading) return;
      this.#inbox.push(chunk);
      this.#turn();
    });
  }

  /** Answers what is in flight, lets scans end, and then closes. */
  drain(): void {
    if (this.#state === 'open') this.#state = 'draining';
    this.#session.scans.refusesNew = true;
    this.#turn();
  }

  /** A client that is not taking its replies finds the map when it next polls. */
  pushMap(): void {
    const session = this.#session;
    const { backend, settings } = session.service;
    const isWanted = session.login === 'done' && session.features.has(Feature.MapPush);
    if (!isWanted || this.#state === 'ended' || this.#outbox.isFull) return;
    const bucket = session.hasBucket ? settings.bucketName : '';
    const push = encodeMapPush(backend.map.epoch, backend.map.revision, bucket, session.config());
    this.#queue(push, { bytes: 0, pool: undefined });
    this.#flush();
  }

  get #isReading(): boolean {
    return this.#state === 'open' || this.#state === 'draining';
  }

  /** The client is waiting for the server. */
  get #isBusy(): boolean {
    return this.#load > 0 || this.#inbox.isWaiting;
  }

  /** A client that has not agreed to replies in any order gets one request carried out at a time. */
  get #hasRoom(): boolean {
    if (this.#outbox.isFull || this.#inbox.isWaiting) return false;
    if (this.#load === 0) return true;
    return this.#load < LOAD_MAX && this.#session.features.has(Feature.AnyOrder);
  }

  readonly #turn = (): void => {
    const socket = this.#socket;
    this.#isTurnDue = false;
    if (this.#state === 'ended') return;
    while (this.#isReading) {
      const admitted = this.#nextRequest();
      if (admitted === undefined) break;
      this.#start(admitted);
      if (this.#session.login === 'refused') this.#state = 'ending';
    }
    this.#flush();
    const isDone = this.#state !== 'open' && !this.#isBusy && this.#outbox.isEmpty;
    if (isDone && !this.#isParting()) this.#end();
    else if (this.#isReading && !this.#hasRoom && !this.#inbox.isMidFrame) socket.pause();
    else if (socket.isPaused()) socket.resume();
  };

  /** A tick's callback runs after the promises, so the writes of one commit share one send. */
  readonly #turnSoon = (): void => {
    if (!this.#isTurnDue) process.nextTick(this.#turn);
    this.#isTurnDue = true;
  };

  /** If so, it sees to another turn. */
  #isParting(): boolean {
    const leftMs = this.#answeredAt + PARTING_MS - performance.now();
    if (this.#state !== 'draining' || leftMs <= 0) return false;
    clearTimeout(this.#partingTimer);
    this.#partingTimer = setTimeout(this.#turn, leftMs);
    return true;
  }

  #nextRequest(): Admitted | undefined {
    try {
      return this.#inbox.next(this.#hasRoom);
    } catch (error) {
      if (!(error instanceof MalformedFrame)) throw error;
    }
    this.#session.service.counters.malformedFrames++;
    this.#state = 'ending';
    return undefined;
  }

  #start({ request, command, grant }: Admitted): void {
    const session = this.#session;
    const startMs = performance.now();
    if (command.isRead) request.giveBackMemory = () => this.#account.resize(grant, request.length);
    const answer =
      this.#state === 'open' || command.isOfScan
        ? carryOut(command, request, session)
        : failureReply(shuttingDown(), request, session);
    if (!(answer instanceof Promise)) return this.#send(answer, grant, command, startMs);

    const { counters } = session.service;
    const weight = Math.max(request.length, command.isRead ? READ_WEIGHT : WEIGHT_MIN);
    this.#load += weight;
    counters.requestsInFlight++;
    const finish = (reply: Buffer): void => {
      this.#load -= weight;
      counters.requestsInFlight--;
      this.#send(reply, grant, command, startMs);
      this.#turnSoon();
    };
    answer.then(finish, (error: unknown) => finish(failureReply(error, request, session)));
  }

  #send(reply: Buffer, grant: Grant, { name, needs }: Command, startMs: number): void {
    const status = statusIn(reply);
    const now = performance.now();
    this.#session.service.counters.answered(name, status, now - startMs);
    if (this.#state === 'ended') return this.#account.release(grant);
    if (needs === undefined && status !== Status.TemporaryFailure) {
      this.#speaksOfData = true;
      this.#answeredAt = now;
    }
    this.#queue(reply, grant);
  }

  /** Replies are sent together at the end of the turn. */
  #queue(reply: Buffer, grant: Grant): void {
    this.#session.service.counters.sentBytes += reply.length;
    this.#outbox.add(reply, grant);
  }

  #flush(): void {
    const { backend } = this.#session.service;
    // The process may have been paused since the requests began. They have been carried out, so no
    // status would do: a lost connection is what tells a client that the outcome is unknown.
    if (this.#speaksOfData && !backend.isServing) {
      this.#state = 'ended';
      this.#socket.destroy();
    } else {
      this.#outbox.flush();
    }
    this.#speaksOfData = false;
  }

  /** Closing with unread bytes would reset the connection, and the client could lose its replies. */
  #end(): void {
    const socket = this.#socket;
    this.#state = 'ended';
    socket.resume().end(() => setTimeout(() => socket.destroy(), LINGER_MS).unref());
  }
}
