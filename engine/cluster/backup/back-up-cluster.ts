/**
 * Backs up a running cluster. Each shard comes from its active copy, as that was at one moment after
 * the backup began. All are pinned before any is copied, so those moments are as a rule close together.
 */
import { setTimeout } from 'node:timers/promises';
import {
  CorruptionError,
  ReplicaRefusedError,
  ReplicationError,
} from '../../../format/storage-errors.js';
import { typedError } from '../../../wal/io/disk.js';
import { checkFolder } from '../../api/arguments.js';
import type { Channel } from '../../replication/channel.js';
import { keepingAlive } from '../../replication/peer.js';
import { nodeRuntime } from '../../runtime/node-runtime.js';
import type { Credentials } from '../../server/credentials.js';
import { copyPinned, type PinnedFiles } from '../../store/index.js';
import { ClusterError, EtcdError } from '../errors.js';
import { shardPath } from '../node-folder.js';
import { Peers } from '../peers.js';
import { type ClusterAddress, findCluster, type Registry } from '../registry.js';
import { isOpen, shardNames, stateOf } from '../view.js';
import { BackupFolder } from './backup-folder.js';
import { fetchShard, pinShard } from './shard-transfer.js';

/** Long enough for a node that hangs to be noticed, and for its shards to fail over. */
const PATIENCE_MS: number = 30_000;
const RETRY_MS: number = 500;
const FETCHES_MAX: number = 5;

export interface BackupOptions extends ClusterAddress {
  credentials: Credentials;
  /** What has signed the nodes' certificates. */
  trusted: string | undefined;
  mode: number | undefined;
  signal: AbortSignal;
  report(message: string): void;
}

export interface BackedUp {
  copiedBytes: number;
  /** From asking for the first shard's moment until the last had been fixed. */
  spreadMs: number;
}

interface Pin {
  node: string;
  channel: Channel;
  files: PinnedFiles;
}

export async function backUpCluster(target: string, options: BackupOptions): Promise<BackedUp> {
  const path = checkFolder(target);
  const registry = await findCluster(options);
  const { view } = registry;
  const unavailable = view.shards.filter((shard) => stateOf(view, shard) === 'unavailable');
  if (unavailable.length > 0) {
    throw new ClusterError(
      `a backup needs every shard, and these are unavailable: ${shardNames(unavailable.map(({ number }) => number))}`,
    );
  }
  try {
    const folder = await BackupFolder.claim(path, options.mode);
    const done = new Backup(registry, folder, options).run().finally(folder.unlock);
    return await keepingAlive(nodeRuntime().clock, done);
  } catch (error) {
    throw typedError(error);
  }
}

class Backup {
  readonly #registry: Registry;
  readonly #folder: BackupFolder;
  readonly #options: BackupOptions;
  readonly #peers: Peers;
  readonly #channels: Channel[] = [];
  #lastPinnedAt: number = 0;

  constructor(registry: Registry, folder: BackupFolder, options: BackupOptions) {
    this.#registry = registry;
    this.#folder = folder;
    this.#options = options;
    this.#peers = new Peers(registry.view.settings, options.credentials, options.trusted);
  }

  async run(): Promise<BackedUp> {
    const [startedAt, startMs] = [Date.now(), performance.now()];
    let copiedBytes = 0;
    try {
      const { shards } = this.#registry.view;
      const pins = await Promise.allSettled(shards.map(({ number }) => this.#pin(number)));
      const failure = pins.find((outcome) => outcome.status === 'rejected');
      if (failure !== undefined) throw failure.reason;
      for (const [shard, outcome] of pins.entries())
        if (outcome.status === 'fulfilled') copiedBytes += await this.#copy(shard, outcome.value);
    } catch (error) {
      // Only to give the room back: the folder is marked as unfinished either way.
      await this.#folder.clear().catch(() => undefined);
      throw error;
    } finally {
      this.#channels.forEach(hangUp);
    }
    const { settings, catalog } = this.#registry.view;
    await this.#folder.finish({ cluster: this.#options.cluster, startedAt, settings, catalog });
    return { copiedBytes, spreadMs: Math.round(this.#lastPinnedAt - startMs) };
  }

  async #pin(shard: number): Promise<Pin> {
    const { signal } = this.#options;
    for (const deadline = performance.now() + PATIENCE_MS; ; await setTimeout(RETRY_MS)) {
      signal.throwIfAborted();
      try {
        return await this.#pinOnce(shard);
      } catch (cause) {
        if (cause instanceof ReplicaRefusedError)
          throw new ClusterError('the nodes have another SETTLEDB_USERNAME or SETTLEDB_PASSWORD');
        if (!(cause instanceof ReplicationError || cause instanceof EtcdError)) throw cause;
        if (performance.now() < deadline) await this.#registry.refresh().catch(() => undefined);
        else throw new ClusterError(`cannot back up shard ${shard}: ${cause.message}`, { cause });
      }
    }
  }

  async #pinOnce(shard: number): Promise<Pin> {
    const { view } = this.#registry;
    const record = view.shards[shard]!;
    if (!isOpen(view, record)) throw new ReplicationError('no node has it open');
    const channel = await this.#peers.connect(view.nodes.get(record.active)!);
    this.#channels.push(channel);
    try {
      const files = await pinShard(channel, shard);
      this.#lastPinnedAt = performance.now();
      // A collection is in etcd before it is in a shard, so the view then has all that these files have.
      await this.#registry.refresh();
      return { node: record.active, channel, files };
    } catch (error) {
      hangUp(channel);
      throw error;
    }
  }

  /** Gives the bytes copied. */
  async #copy(shard: number, first: Pin): Promise<number> {
    const { path, incoming } = this.#folder;
    const { mode, signal } = this.#options;
    const { node, files } = await this.#fetch(shard, first);
    try {
      const target = shardPath(path, shard);
      const copied = await copyPinned(nodeRuntime(), incoming, files, target, { mode, signal });
      await this.#folder.clearIncoming();
      return copied.copiedBytes;
    } catch (error) {
      if (!(error instanceof CorruptionError)) throw error;
      const file = error.file.replace(incoming, shardPath(`node ${node}`, shard));
      throw new CorruptionError(file, error.offset, error.reason);
    }
  }

  /** Gives the pin that it came from, which is a later one if the shard has moved meanwhile. */
  async #fetch(shard: number, first: Pin): Promise<Pin> {
    const { signal, report } = this.#options;
    for (let pin = first, tries = 1; ; pin = await this.#pin(shard), tries++) {
      try {
        await fetchShard(pin.channel, pin.files, this.#folder.incoming, signal);
        return pin;
      } catch (cause) {
        if (!(cause instanceof ReplicationError)) throw cause;
        const what = `shard ${shard} on node ${pin.node}: ${cause.message}`;
        if (tries === FETCHES_MAX) throw new ClusterError(`cannot back up ${what}`, { cause });
        report(`${what}. It is taken again, from a later moment`);
        await this.#folder.clearIncoming();
      } finally {
        hangUp(pin.channel);
      }
    }
  }
}

function hangUp(channel: Channel): void {
  channel.close(new ReplicationError('the backup is done with the shard'));
}
