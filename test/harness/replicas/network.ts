/** Connections as TCP gives them: in order, but late, in any pieces, and able to stall or break. */
import type { Wire, WireListener } from '../../../engine/replication/wire.js';
import type { Clock } from '../../../wal/io/clock.js';
import type { Random } from '../random.js';

/** One direction of a connection. */
interface Flow {
  from: number;
  to: number;
  /** `end` is the close. */
  queue: (Buffer | 'end')[];
  listener: WireListener | undefined;
  isMoving: boolean;
  /** The sender has closed or died, and neither sends nor hears any more. */
  isShut: boolean;
}

type Connection = readonly [Flow, Flow];

/** Sees each message of one connection, and gives what is sent in its place. */
export type Tap = (bytes: Buffer) => Buffer;

export class SimulatedNetwork {
  readonly #clock: Clock;
  readonly #random: Random;
  readonly #delayMs: number;
  readonly #splitShare: number;
  readonly #connections: Set<Connection> = new Set();
  readonly #partitions: Set<string> = new Set();

  constructor(clock: Clock, random: Random) {
    this.#clock = clock;
    this.#random = random;
    this.#delayMs = random.pick([0.05, 0.5, 3]);
    this.#splitShare = random.pick([0, 0.1, 0.5]);
  }

  /** The connections of which some end has not been closed. */
  get openCount(): number {
    return this.#connections.size;
  }

  connect(from: number, to: number, tap: Tap): [near: Wire, far: Wire] {
    const connection = [newFlow(from, to), newFlow(to, from)] as const;
    this.#connections.add(connection);
    const endOf = (outgoing: Flow, incoming: Flow): Wire => ({
      listen: (listener) => (incoming.listener = listener),
      write: (bytes) => void (outgoing.isShut || this.#send(outgoing, tap(bytes))),
      close: () => this.#shut(connection, outgoing, true),
    });
    return [endOf(connection[0], connection[1]), endOf(connection[1], connection[0])];
  }

  /** Nothing passes between the two, and neither is told. */
  partition(a: number, b: number): void {
    this.#partitions.add(`${a}-${b}`).add(`${b}-${a}`);
  }

  isPartitioned(a: number, b: number): boolean {
    return this.#partitions.has(`${a}-${b}`);
  }

  /** What was held up arrives after all, if its connection is still open. */
  heal(): void {
    this.#partitions.clear();
    for (const connection of this.#connections) for (const flow of connection) this.#move(flow);
  }

  /** Resets the host's connections. Some of what was under way is lost. */
  disconnect(host: number): void {
    for (const connection of this.#connections) {
      if (!connection.some(({ from }) => from === host)) continue;
      for (const flow of connection) {
        this.#loseSome(flow);
        this.#send(flow, 'end');
      }
    }
  }

  /** A killed process has its connections closed for it. A host without power just falls silent. */
  abandon(host: number, arePeersTold: boolean): void {
    for (const connection of this.#connections) {
      const outgoing = connection.find(({ from }) => from === host);
      if (outgoing === undefined || outgoing.isShut) continue;
      this.#loseSome(outgoing);
      this.#shut(connection, outgoing, arePeersTold);
    }
  }

  #loseSome({ queue }: Flow): void {
    queue.length = this.#random.integer(0, queue.length);
  }

  #shut(connection: Connection, outgoing: Flow, isPeerTold: boolean): void {
    if (outgoing.isShut) return;
    outgoing.isShut = true;
    connection.find((flow) => flow !== outgoing)!.listener = undefined;
    if (isPeerTold) this.#send(outgoing, 'end');
    if (connection.every(({ isShut }) => isShut)) this.#connections.delete(connection);
  }

  #send(flow: Flow, item: Buffer | 'end'): void {
    flow.queue.push(item);
    this.#move(flow);
  }

  #move(flow: Flow): void {
    if (flow.isMoving || flow.queue.length === 0) return;
    flow.isMoving = true;
    const ms = this.#random.fraction() * this.#delayMs * (this.#random.chance(0.03) ? 30 : 1);
    const arrive = (): void => {
      flow.isMoving = false;
      if (this.isPartitioned(flow.from, flow.to)) return;
      this.#deliver(flow);
      this.#move(flow);
    };
    this.#clock.after(ms, arrive, { keepAlive: false });
  }

  #deliver(flow: Flow): void {
    const { queue, listener } = flow;
    const endAt = queue.indexOf('end');
    if (endAt === 0) {
      queue.length = 0;
      flow.listener = undefined;
      return listener?.closed(undefined);
    }
    const bytes = Buffer.concat(queue.splice(0, endAt < 0 ? queue.length : endAt) as Buffer[]);
    const isSplit = bytes.length > 1 && this.#random.chance(this.#splitShare);
    const length = isSplit ? this.#random.integer(1, bytes.length - 1) : bytes.length;
    if (isSplit) queue.unshift(bytes.subarray(length));
    if (length > 0) listener?.data(bytes.subarray(0, length));
  }
}

function newFlow(from: number, to: number): Flow {
  return { from, to, queue: [], listener: undefined, isMoving: false, isShut: false };
}
