/** The active copy's connection to one replica. It connects again for as long as the store is open. */
import { UnambiguousTimeoutError } from '../../format/errors.js';
import { type Bodies, malformed, type Position } from '../../format/replication.js';
import {
  FencedError,
  ForeignFolderError,
  ReplicaRefusedError,
  ReplicationError,
} from '../../format/storage-errors.js';
import { typedError } from '../../wal/io/disk.js';
import { Cancellation } from '../../wal/tasks/cancellation.js';
import type { Store } from '../store/index.js';
import type { Channel } from './channel.js';
import type { Peer } from './peer.js';
import { hasGoneBack } from './position.js';
import { RecordExchange } from './record-exchange.js';
import { Source } from './source.js';

const RETRY_MS_MIN: number = 25;
const RETRY_MS_MAX: number = 1000;

export interface ReplicaStats {
  address: string;
  /**
   * `catching-up` and `live` count towards durable writes. `refused` needs an operator: the replica
   * has another secret, another store, or writes that this copy lacks.
   */
  state: 'connecting' | 'catching-up' | 'live' | 'down' | 'refused';
  /** Records that the replica has not confirmed, and those that it has not confirmed as synced. */
  lagRecords: number;
  unpersistedRecords: number;
  /** The files, on the replica's machine, in which it has set aside writes that this copy lacks. */
  setAside?: string[];
  /** Why it is down or refused. */
  error?: Error;
}

type ReadReply = Bodies['readReply'];

export class Link {
  readonly peer: Peer;
  /** Undefined while there is no connection. */
  source: Source | undefined;
  error: Error | undefined;
  /** As of the replica's last answer. */
  setAside: readonly string[] = [];
  readonly #store: Store;
  readonly #copies: number;
  readonly #onChange: () => void;

  readonly #cancellation: Cancellation;
  readonly #running: Promise<void>;
  readonly #reads: Map<number, (reply: ReadReply | Error) => void> = new Map();
  #channel: Channel | undefined;
  #lastReadId: number = 0;
  /** Kept through a disconnection, for the stats alone. */
  #confirmed: { received: number; persisted: number } = { received: 0, persisted: 0 };

  constructor(store: Store, peer: Peer, copies: number, onChange: () => void) {
    this.peer = peer;
    this.#store = store;
    this.#copies = copies;
    this.#onChange = onChange;

    this.#cancellation = new Cancellation(store.runtime.clock);
    this.#running = this.#run();
  }

  get state(): ReplicaStats['state'] {
    const { source, error } = this;
    if (source !== undefined) {
      return source.isSendingSnapshot || source.receivedCommit < source.targetCommit
        ? 'catching-up'
        : 'live';
    }
    if (error === undefined) return 'connecting';
    return error instanceof ReplicaRefusedError ||
      error instanceof FencedError ||
      error instanceof ForeignFolderError
      ? 'refused'
      : 'down';
  }

  stats(): ReplicaStats {
    const { lastCommit } = this.#store.follower;
    const { received, persisted } = this.#confirmed;
    const stats = {
      address: this.peer.address,
      state: this.state,
      lagRecords: lastCommit - received,
      unpersistedRecords: lastCommit - persisted,
      ...(this.setAside.length > 0 && { setAside: [...this.setAside] }),
    };
    return this.source === undefined && this.error !== undefined
      ? { ...stats, error: this.error }
      : stats;
  }

  /** Gives the replica's record under the key, or an empty buffer. */
  read(collectionId: number, key: string, timeoutMs: number): Promise<Buffer> {
    const { address } = this.peer;
    const { source } = this;
    // Until it has confirmed records, it may be on a branch of history that has been given up.
    if (source === undefined || source.receivedCommit < 0) {
      return Promise.reject(
        new ReplicationError(`the replica ${address} is ${this.state}`, { cause: this.error }),
      );
    }
    const id = ++this.#lastReadId;
    return new Promise((resolve, reject) => {
      const settle = (reply: ReadReply | Error): void => {
        this.#reads.delete(id);
        cancelTimer();
        if (reply instanceof Error) reject(reply);
        else if (reply.failure === '') resolve(Buffer.from(reply.record));
        else reject(new ReplicationError(`the replica ${address} failed: ${reply.failure}`));
      };
      const cancelTimer = this.#store.runtime.clock.after(timeoutMs, () =>
        settle(
          new UnambiguousTimeoutError(
            `the replica ${address} did not answer within ${timeoutMs} ms`,
          ),
        ),
      );
      this.#reads.set(id, settle);
      this.#channel!.send({ read: { id, collectionId, key } });
    });
  }

  async close(): Promise<void> {
    const reason = new ReplicationError('the bucket is closed');
    this.#cancellation.cancel(reason);
    this.#channel?.close(reason);
    await this.#running;
    await this.peer.close();
  }

  async #run(): Promise<void> {
    const { clock } = this.#store.runtime;
    for (
      let retryMs = RETRY_MS_MIN;
      !this.#cancellation.isCancelled;
      retryMs = Math.min(RETRY_MS_MAX, 2 * retryMs)
    ) {
      const startedAt = clock.monotonic();
      const error = typedError(await this.#converse().catch((cause: unknown) => cause));
      this.#channel?.close(error);
      const { source } = this;
      this.source = undefined;
      const fencing = error instanceof FencedError && this.#storeFence(error);
      this.#noteFailure(error);
      await source?.stop();
      if (await fencing) return;
      if (clock.monotonic() - startedAt > RETRY_MS_MAX) retryMs = RETRY_MS_MIN;
      await this.#cancellation.sleepUntil(clock.monotonic() + retryMs).catch(() => undefined);
    }
  }

  async #converse(): Promise<never> {
    const store = this.#store;
    // After a crash, this is what starts the new branch of history that the replica has to join.
    await store.begin();
    this.#cancellation.check();
    const channel = (this.#channel = this.peer.connect());
    const { epoch } = store.follower.version.membership;
    const position = await this.peer.greet(channel, store.follower.version, epoch, this.#copies);
    this.#checkNotAhead(position);
    new RecordExchange(store, channel).enlist();
    const source = (this.source = new Source(store, channel, position));
    this.#onChange();
    for (;;) {
      const { ack, readReply, refusal } = await channel.receive();
      if (readReply) this.#reads.get(readReply.id)?.(readReply);
      else if (refusal) throw new ReplicationError(refusal.message);
      else if (!ack) throw malformed('a message that an active copy has no use for');
      else this.#takeAck(source, ack);
    }
  }

  #takeAck(source: Source, ack: Bodies['ack']): void {
    source.acknowledge(ack);
    this.setAside = ack.setAside;
    if (source.receivedCommit >= 0) {
      this.error = undefined;
      this.#confirmed = {
        received: source.receivedCommit,
        persisted: Math.max(0, source.persistedCommit),
      };
    }
    this.#onChange();
  }

  /** A crash loses only what was not synced. Rolling the replica back any further would destroy data. */
  #checkNotAhead(position: Position): void {
    if (!hasGoneBack(this.#store, position)) return;
    throw new ReplicaRefusedError(
      `the replica ${this.peer.address} has synced writes that this copy lacks, as after a restore from a backup: ` +
        'promote this copy to take them, or empty the replica to give them up',
    );
  }

  /** If it fails, the next connection is refused in the same way, and so tries again. */
  async #storeFence(error: FencedError): Promise<boolean> {
    try {
      await this.#store.replica.fence(error);
      return true;
    } catch (cause) {
      this.#store.health.troubled(this, typedError(cause));
      return false;
    }
  }

  #noteFailure(error: Error): void {
    for (const settle of this.#reads.values())
      settle(new ReplicationError(`the replica ${this.peer.address} is down`, { cause: error }));
    if (this.#cancellation.isCancelled) return;
    const isNews = this.error?.name !== error.name;
    this.error = error;
    if (isNews && !(error instanceof FencedError))
      this.#store.health.notify(
        new ReplicationError(`replica ${this.peer.address}: ${error.message}`, { cause: error }),
      );
    this.#onChange();
  }
}
