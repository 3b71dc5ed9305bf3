/**
 * `stats()` and a feed's first `cursor` are not promises, so an attached bucket has to block for them. A
 * thread of its own asks the owner, over a second connection.
 */
import {
  MessageChannel,
  type MessagePort,
  receiveMessageOnPort,
  Worker,
} from 'node:worker_threads';
import { UnambiguousTimeoutError } from '../../format/errors.js';
import type { AnyCall } from '../api/calls/call.js';
import { ON_BUCKET } from '../api/calls/table.js';
import type { BucketStats } from '../api/calls/whole-store.js';
import type { Route } from '../api/route.js';
import { NAMES, runCall } from './call-names.js';
import type { Connection } from './handshake.js';
import { ownersHere } from './host.js';
import { FromOwner, ToOwner } from './protocol.js';
import { ValueReader } from './values.js';
import { Frame, frameOf } from './wire.js';

const WAIT_MS_MAX: number = 2000;

export interface AskerData {
  folder: string;
  port: MessagePort;
  /** Rises with each answer on the port. */
  answers: Int32Array;
}

interface Thread extends Omit<AskerData, 'folder'> {
  worker: Worker;
  questions: number;
}

export class Asker {
  readonly #route: Route;
  #thread: Thread | undefined;
  #lastStats: { stats: BucketStats; at: number } | undefined;

  constructor(route: Route) {
    this.#route = route;
  }

  /** Throws UnambiguousTimeoutError if there is no owner just now, or it does not answer in time. */
  ask(connection: Connection | undefined, call: AnyCall, args: unknown[]): unknown {
    const { folder } = this.#route;
    const here = connection && ownersHere.get(connection.ownerId);
    if (here !== undefined) return runCall(call, here, args, undefined, undefined);
    const onBucket = [undefined, undefined, undefined];
    const frame =
      connection &&
      this.#exchange(frameOf(ToOwner.Call, 1, NAMES.get(call), 0, ...onBucket, ...args));
    if (frame === undefined)
      throw new UnambiguousTimeoutError(`no owner of ${folder} has answered`);
    const [kind, , value] = frame.rest(new ValueReader({}));
    if (kind === FromOwner.Failure) throw value;
    return value;
  }

  remember(stats: BucketStats): void {
    this.#lastStats = { stats, at: this.#route.runtime.clock.monotonic() };
  }

  /** A health check must not throw because the owner is changing, so it then gets the last figures, marked as such. */
  stats(connection: Connection | undefined, vbuckets: boolean): BucketStats {
    this.#route.checkOpen();
    let health: BucketStats['health'] | undefined;
    try {
      this.remember(this.ask(connection, ON_BUCKET.stats, [vbuckets]) as BucketStats);
    } catch (cause) {
      const ageMs = Math.round(this.#route.runtime.clock.monotonic() - this.#lastStats!.at);
      const message = `no owner of ${this.#route.folder} has answered, so these figures are ${ageMs} ms old`;
      health = { state: 'degraded', error: new UnambiguousTimeoutError(message, { cause }) };
    }
    const { stats } = this.#lastStats!;
    return {
      ...stats,
      health: health ?? stats.health,
      sharing: { ...stats.sharing, isOwner: false },
    };
  }

  close(): void {
    void this.#thread?.worker.terminate();
    this.#thread = undefined;
  }

  #exchange(question: Buffer): Frame | undefined {
    const thread = (this.#thread ??= this.#startThread());
    const { port, answers } = thread;
    // An owner that has left the last question unanswered is not waited for again.
    if (Atomics.load(answers, 0) < thread.questions) return undefined;
    while (receiveMessageOnPort(port) !== undefined);
    port.postMessage(new Uint8Array(question));
    Atomics.wait(answers, 0, thread.questions++, WAIT_MS_MAX);
    const answer = receiveMessageOnPort(port)?.message as Uint8Array | undefined;
    return answer && new Frame(Buffer.from(answer));
  }

  #startThread(): Thread {
    const { port1: port, port2 } = new MessageChannel();
    const answers = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
    const workerData: AskerData = { folder: this.#route.folder, port: port2, answers };
    // The service's own flags, such as --input-type or a loader, are not meant for this script.
    const options = { workerData, transferList: [port2], execArgv: [] };
    const worker = new Worker(new URL('./asker-thread.js', import.meta.url), options);
    worker.on('error', () => this.close()).unref();
    return { worker, port, answers, questions: 0 };
  }
}
