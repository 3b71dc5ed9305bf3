/** Takes a source's records into a replica store, and says how far they are received and persisted. */
import { isDeepStrictEqual } from 'node:util';
import { type Catalog, type FailoverLog, ownMembership } from '../../format/manifest.js';
import {
  type Bodies,
  malformed,
  type Records,
  type Snapshot,
  type Start,
} from '../../format/replication.js';
import { typedError } from '../../wal/disk.js';
import { CollectionName } from '../store/catalog.js';
import { CatalogWrite } from '../store/catalog-write.js';
import { NO_ENTRY } from '../store/key-table.js';
import type { Store } from '../store/store.js';
import type { Channel } from './channel.js';
import { CopiedRecords } from './copied-records.js';
import { areWholeLogs, positionOf } from './position.js';
import { SetAsideWatch } from './set-aside.js';
import { SnapshotInstaller } from './snapshot-installer.js';

const NO_RECORD: Buffer = Buffer.alloc(0);

export class Sink {
  readonly #store: Store;
  readonly #channel: Channel;
  readonly #ownLogs: readonly FailoverLog[] | undefined;
  readonly #setAside: SetAsideWatch;
  #messages: number = 0;
  #receivedCommit: number = 0;
  #persistedCommit: number = 0;
  /** This store's last commit number after each records message that is not synced, and the ack for it. */
  readonly #unsynced: { ownCommit: number; ack: number }[] = [];

  /** With `ownLogs`, the store stays the active copy, and takes those in place of the source's. */
  constructor(store: Store, channel: Channel, ownLogs?: readonly FailoverLog[]) {
    this.#store = store;
    this.#channel = channel;
    this.#ownLogs = ownLogs;
    this.#setAside = new SetAsideWatch(store.state, this.#acknowledge);
  }

  /** How many of the source's messages it has dealt with. */
  get messages(): number {
    return this.#messages;
  }

  /** Has a replica be the source, until this store has all that it has. */
  async pull(): Promise<void> {
    this.#channel.send({ pull: positionOf(this.#store.state) });
    await this.follow(await this.#channel.expect('start'));
  }

  /** Ends with the channel, or when the source says that a pull is complete. */
  async follow(start: Start): Promise<void> {
    const { syncListeners } = this.#store.path;
    syncListeners.add(this.#acknowledge);
    try {
      this.#setAside.look();
      await this.#start(start);
      this.#store.upkeep.compactor.isPaused = false;
      for (;;) {
        const message = await this.#channel.receive();
        if (message.records) await this.#takeRecords(message.records);
        else if (message.catalog) await this.#takeCatalog(message.catalog);
        else if (message.start) await this.#start(message.start);
        else if (message.read) void this.#answer(message.read);
        else if (message.pulled) return;
        else throw malformed('a message that a replica has no use for');
      }
    } finally {
      this.#setAside.stop();
      syncListeners.delete(this.#acknowledge);
    }
  }

  async #start({ logs, catalog, snapshot }: Start): Promise<void> {
    const { state, path } = this.#store;
    if (!catalog || !areWholeLogs(logs, state.vbuckets.length))
      throw malformed('an incomplete start');
    if (snapshot) return this.#takeSnapshot(snapshot, logs, catalog);
    await this.#replaceCatalog(catalog);
    this.#takeLogs(logs);
    await path.maintenance.commit();
    this.#done();
  }

  async #takeSnapshot(snapshot: Snapshot, logs: FailoverLog[], catalog: Catalog): Promise<void> {
    const store = this.#store;
    const { state, path } = store;
    await path.checkpoint();
    await path.maintenance.turn(async () => {
      const installer = new SnapshotInstaller(store, snapshot);
      try {
        await installer.begin();
        this.#done();
        for (;;) {
          const { segmentData, snapshotEnd, read } = await this.#channel.receive();
          if (snapshotEnd) break;
          if (read) void this.#answer(read);
          else if (!segmentData) throw malformed('another message in the middle of a snapshot');
          else await installer.add(segmentData.pieces).then(this.#done);
        }
        const ids = catalog.scopes.flatMap(({ collections }) => collections.map(({ id }) => id));
        await installer.install(logs, ids, () => {
          this.#takeLogs(logs);
          state.catalog.replace(this.#withOwnDrops(catalog));
          state.claimDurable(path.flusher.durableCommit);
        });
      } finally {
        installer.abandon();
      }
    });
    this.#setAside.look();
    this.#done();
  }

  async #takeRecords({
    records,
    throughCommit,
    wantsSync,
    durableBranch,
    durableCommit,
  }: Records): Promise<void> {
    const { state, path } = this.#store;
    if (records.length > 0) await path.scheduler.submit(new CopiedRecords(this.#store, records));
    if (this.#ownLogs === undefined) {
      const { membership } = state.manifest.state;
      membership.activeBranch = durableBranch;
      membership.activeCommit = durableCommit;
    }
    this.#receivedCommit = throughCommit + 1;
    this.#unsynced.push({ ownCommit: state.commits.lastCommit, ack: this.#receivedCommit });
    // A failure comes through the sync listener.
    if (wantsSync) path.flusher.flush().catch(() => undefined);
    this.#done();
  }

  async #takeCatalog(catalog: Catalog): Promise<void> {
    // The start had the catalog as it is now, and the log may have older ones.
    if (catalog.uid > this.#store.state.catalog.current.uid) await this.#replaceCatalog(catalog);
    this.#done();
  }

  async #replaceCatalog(theirs: Catalog): Promise<void> {
    const { state, path } = this.#store;
    const catalog = this.#withOwnDrops(theirs);
    if (isDeepStrictEqual(catalog, state.catalog.current)) return;
    await path.scheduler.submit(new CatalogWrite(this.#store, catalog));
  }

  /** Drops are listed by commit number, and each copy has its own. */
  #withOwnDrops(theirs: Catalog): Catalog {
    const { drops, forgottenDropCommit } = this.#store.state.catalog.current;
    return { ...theirs, drops, forgottenDropCommit };
  }

  #takeLogs(logs: readonly FailoverLog[]): void {
    const { manifest, vbuckets } = this.#store.state;
    const taken = this.#ownLogs ?? logs.map((log) => ({ ...log, isReplica: true }));
    manifest.state.failoverLogs = taken.map((log) => ({ ...log }));
    const { epoch, copies, activeEpoch } = manifest.state.membership;
    if (activeEpoch !== epoch && this.#ownLogs === undefined)
      manifest.state.membership = { ...ownMembership(epoch, copies), activeEpoch: epoch };
    for (const vbucket of vbuckets) vbucket.uuid = taken[vbucket.id]!.uuids[0]!;
  }

  async #answer({ id, collectionId, key }: Bodies['read']): Promise<void> {
    const store = this.#store;
    const reply = { id, record: NO_RECORD, failure: '' };
    try {
      const collection = store.state.catalog.byId(collectionId);
      if (collection === undefined) throw new Error('it has no such collection');
      reply.record = await store.read(
        new CollectionName(collection.scope, collection.name),
        key,
        (vbucket, entry) =>
          entry === NO_ENTRY
            ? NO_RECORD
            : store.reader.fetch(vbucket, entry, ({ bytes, at, end }) =>
                Buffer.from(bytes.subarray(at, end)),
              ),
      );
    } catch (error) {
      reply.failure = typedError(error).message;
    }
    this.#channel.send({ readReply: reply });
  }

  readonly #done = (): void => {
    this.#messages++;
    this.#acknowledge();
  };

  readonly #acknowledge = (): void => {
    const { state, path } = this.#store;
    if (state.health.failure !== undefined) return this.#channel.close(state.health.failure);
    const count =
      this.#unsynced.findLastIndex(({ ownCommit }) => ownCommit <= path.flusher.durableCommit) + 1;
    this.#persistedCommit = this.#unsynced.splice(0, count).at(-1)?.ack ?? this.#persistedCommit;
    const ack = {
      messages: this.#messages,
      receivedCommit: this.#receivedCommit,
      persistedCommit: this.#persistedCommit,
      setAside: this.#setAside.files,
    };
    this.#channel.send({ ack });
  };
}
