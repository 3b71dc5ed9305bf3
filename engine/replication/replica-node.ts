/**
 * A folder that serves as a replica: to one active copy at a time, or to a copy that is being promoted.
 *
 * Invariant: a caller is answered only once the last one's records have stopped and its epoch is on
 * disk. From then on no caller with a lower epoch is heard, so no older active copy can commit here.
 */
import { VBUCKETS_MAX } from '../../format/limits.js';
import { isReplicaCopy, type Manifest } from '../../format/manifest.js';
import { type Hello, malformed, type Position } from '../../format/replication.js';
import { FencedError, ReplicaRefusedError, ReplicationError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/io/disk.js';
import { holdsStore } from '../../wal/folder/folder.js';
import { readAnyManifest } from '../migration/format-1/manifest.js';
import { SerialQueue } from '../../wal/tasks/serial-queue.js';
import { DurabilityLevel, openStore, type Store, type StoreOptions } from '../store/index.js';
import type { Runtime } from '../runtime/runtime.js';
import { Channel } from './channel.js';
import { proveToCaller, refuse } from './handshake.js';
import { checkPosition, positionOf } from './position.js';
import { RecordExchange } from './record-exchange.js';
import { Sink } from './sink.js';
import { Source } from './source.js';
import type { Wire } from './wire.js';

export interface ReplicaNodeOptions {
  secret: string;
  store: StoreOptions;
  /** Hears of each caller that is taken on, and of why each connection ended. */
  onEvent?: (event: Error | Hello) => void;
}

export class ReplicaNode {
  /** Undefined until a caller has said which store this is to be a copy of. */
  store: Store | undefined;
  readonly #runtime: Runtime;
  readonly #folder: string;
  readonly #options: ReplicaNodeOptions;
  readonly #admissions: SerialQueue = new SerialQueue();
  readonly #sessions: Map<Channel, Promise<void>> = new Map();
  #current: { channel: Channel; ended: Promise<unknown> } | undefined;
  #isClosed: boolean = false;

  constructor(runtime: Runtime, folder: string, options: ReplicaNodeOptions) {
    this.#runtime = runtime;
    this.#folder = folder;
    this.#options = options;
  }

  /**
   * Takes the folder now if it is a replica already, or with `demotes` an active copy too. It throws
   * if the folder could never be a replica.
   */
  async prepare({ demotes = false }: { demotes?: boolean } = {}): Promise<void> {
    const manifest = await this.#peek();
    if (manifest !== undefined && (demotes || isReplicaCopy(manifest)))
      await this.#open(manifest.storeId, {});
  }

  serve(wire: Wire): void {
    const channel = new Channel(wire, this.#runtime.clock);
    this.#host(channel, async () => {
      await proveToCaller(this.#runtime, channel, this.#options.secret);
      return channel.expect('hello');
    });
  }

  /** Takes over a caller that has proved itself and said hello. */
  adopt(channel: Channel, hello: Hello): void {
    this.#host(channel, async () => hello);
  }

  #host(channel: Channel, hear: () => Promise<Hello>): void {
    if (this.#isClosed) return channel.close(new ReplicationError('the replica is closed'));
    const session = this.#converse(channel, hear).then(
      () => channel.close(new ReplicationError('the pull is complete')),
      (cause: unknown) => {
        const error = typedError(cause);
        refuse(channel, error);
        if (!this.#isClosed) this.#options.onEvent?.(error);
      },
    );
    this.#sessions.set(
      channel,
      session.finally(() => this.#sessions.delete(channel)),
    );
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (const channel of this.#sessions.keys())
      channel.close(new ReplicationError('the replica is closed'));
    await Promise.all(this.#sessions.values());
    await this.store?.close();
  }

  async #converse(channel: Channel, hear: () => Promise<Hello>): Promise<void> {
    const hello = checkHello(await hear());
    const { ended } = await this.#admissions.run(async () => {
      const store = await this.#admit(hello, channel);
      this.#options.onEvent?.(hello);
      return (this.#current = { channel, ended: this.#exchange(store, channel, hello) });
    });
    await ended;
  }

  async #admit(hello: Hello, channel: Channel): Promise<Store> {
    if (channel.failure !== undefined) throw channel.failure;
    const known = this.store?.follower.version ?? (await this.#peek());
    if (known !== undefined) this.#checkCaller(known, hello);
    this.#current?.channel.close(new ReplicationError('another connection has taken its place'));
    await this.#current?.ended.catch(() => undefined);

    if (this.store?.health.failure !== undefined) {
      // Reopening is what finds out which of its writes are really on disk.
      await this.store.close().catch(() => undefined);
      this.store = undefined;
    }
    const store = this.store ?? (await this.#open(hello.storeId, hello.settings));
    store.replica.pauseCompaction(true);
    // A copy that is being promoted may know of too few others, and learns of them from this count.
    const copies = Math.max(store.follower.version.membership.copies, hello.copies);
    await store.replica.setEpoch(hello.epoch, copies, hello.settings);
    return store;
  }

  #checkCaller(own: Manifest, { storeId, settings, epoch }: Hello): void {
    if (own.storeId !== storeId || own.settings.vbuckets !== settings.vbuckets) {
      throw new ReplicaRefusedError(`${this.#folder} holds another store, and was left as it is`);
    }
    if (epoch < own.membership.epoch) throw new FencedError(own.membership.epoch);
    if (epoch === own.membership.epoch && !isReplicaCopy(own)) {
      throw new ReplicaRefusedError(
        `${this.#folder} is an active copy of this store, and not a replica: empty it to use it as one`,
      );
    }
  }

  async #exchange(store: Store, channel: Channel, { copies }: Hello): Promise<void> {
    const exchange = new RecordExchange(store, channel);
    channel.send({ position: positionOf(store) });
    try {
      const { start, pull } = await channel.receive();
      // A caller that only wanted the position answers no requests.
      exchange.enlist();
      // Only an active copy sends a start, and only its count may be lower than the last.
      if (start) store.replica.noteCopies(copies);
      if (start) await new Sink(store, channel).follow(start);
      else await servePull(store, channel, checkPosition(pull, store.vbuckets.length));
    } finally {
      store.replica.pauseCompaction(false);
    }
  }

  /** Reads the manifest without taking the folder, so that one that is refused stays as it is. */
  async #peek(): Promise<Manifest | undefined> {
    const { disk } = this.#runtime;
    return holdsStore(disk, this.#folder)
      ? (await readAnyManifest(disk, this.#folder)).manifest
      : undefined;
  }

  async #open(replicaOf: string, settings: StoreOptions['settings']): Promise<Store> {
    const options = { ...this.#options.store, create: true, settings, replicaOf };
    return (this.store = await openStore(this.#runtime, this.#folder, options));
  }
}

async function servePull(store: Store, channel: Channel, position: Position): Promise<void> {
  const source = new Source(store, channel, position);
  try {
    while (source.persistedCommit < store.follower.lastCommit)
      source.acknowledge(await channel.expect('ack'));
    channel.send({ pulled: {} });
    // Closing first could lose that message.
    await channel.receive().catch(() => undefined);
  } catch (error) {
    channel.close(error as Error);
    throw error;
  } finally {
    await source.stop();
  }
}

function checkHello(hello: Hello): Hello {
  const { storeId, settings, epoch } = hello;
  const isValid =
    /^[\da-f]{16}$/.test(storeId) &&
    settings?.vbuckets >= 1 &&
    settings.vbuckets <= VBUCKETS_MAX &&
    settings.durabilityLevel <= DurabilityLevel.PersistToMajority &&
    epoch >= 1 &&
    epoch < 2 ** 48;
  if (!isValid) throw malformed('a hello that describes no store');
  return hello;
}
