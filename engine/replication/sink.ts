/** Takes a source's records into a replica store, and says how far they are received and persisted. */
import { type Catalog, type CatalogChange, type FailoverLog } from '../../format/manifest.js';
import { type Bodies, malformed, type Records, type Start } from '../../format/replication.js';
import { typedError } from '../../wal/io/disk.js';
import {
  CollectionName,
  DEFAULT_NAME,
  followsFrom,
  type ReceivedPrepares,
  type Store,
  withChange,
} from '../store/index.js';
import type { Channel } from './channel.js';
import { areWholeLogs, positionOf } from './position.js';
import { RecordExchange } from './record-exchange.js';
import { SetAsideWatch } from './set-aside-watch.js';

const NO_RECORD: Buffer = Buffer.alloc(0);

export class Sink {
  readonly #store: Store;
  readonly #channel: Channel;
  readonly #ownLogs: readonly FailoverLog[] | undefined;
  readonly #setAside: SetAsideWatch;
  readonly #prepares: ReceivedPrepares = new Map();
  #isPulling: boolean = false;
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
    this.#setAside = new SetAsideWatch(store, this.#acknowledge);
  }

  /** How many of the source's messages it has dealt with. */
  get messages(): number {
    return this.#messages;
  }

  /** Has a replica be the source, until this store has all that it has. */
  async pull(): Promise<void> {
    new RecordExchange(this.#store, this.#channel).enlist();
    this.#channel.send({ pull: positionOf(this.#store) });
    this.#isPulling = true;
    await this.follow(await this.#channel.expect('start'));
  }

  /** Ends with the channel, or when the source says that a pull is complete. */
  async follow(start: Start): Promise<void> {
    const stopListening = this.#store.events.on(['synced', 'failed'], this.#acknowledge);
    try {
      this.#setAside.look();
      await this.#start(start);
      this.#store.replica.pauseCompaction(false);
      for (;;) {
        const message = await this.#channel.receive();
        if (message.records) await this.#takeRecords(message.records);
        else if (message.catalogChange) await this.#takeCatalogChange(message.catalogChange);
        else if (message.codebooks) await this.#takeCodebooks(message.codebooks);
        else if (message.start) await this.#start(message.start);
        else if (message.read) void this.#answer(message.read);
        else if (message.damaged) await this.#checkRecords(message.damaged);
        else if (message.pulled) return;
        else throw malformed('a message that a replica has no use for');
      }
    } finally {
      this.#setAside.stop();
      stopListening();
    }
  }

  async #start({ logs, catalog, snapshot, codebooks }: Start): Promise<void> {
    const { replica, vbuckets } = this.#store;
    if (!catalog || !areWholeLogs(logs, vbuckets.length)) throw malformed('an incomplete start');
    this.#checkCatalog(catalog, logs);
    this.#prepares.clear();
    const lead = { logs, catalog, codebooks, ownLogs: this.#ownLogs };
    if (snapshot) {
      await replica.installSnapshot(lead, snapshot, () => this.#nextPieces());
      this.#setAside.look();
    } else {
      await replica.follow(lead);
    }
    this.#done();
  }

  /**
   * A catalog goes back only with a new branch of history. Within one, an active copy may have sent one
   * change that it has yet to sync, and a replica that is pulled from may have been sent fewer.
   */
  #checkCatalog(theirs: Catalog, logs: readonly FailoverLog[]): void {
    const { catalog, follower } = this.#store;
    const { uid } = checkScopes(theirs);
    const isSameBranch = logs[0]!.uuids[0] === follower.version.failoverLogs[0]!.uuids[0];
    if (isSameBranch && !this.#isPulling && uid + 1 < catalog.current.uid)
      throw malformed('a catalog that goes back');
  }

  /** Acknowledges the snapshot's last message, and gives the records of its next. */
  async #nextPieces(): Promise<Bodies['segmentData']['pieces'] | undefined> {
    this.#done();
    for (;;) {
      const { segmentData, snapshotEnd, read } = await this.#channel.receive();
      if (snapshotEnd) return undefined;
      if (segmentData) return segmentData.pieces;
      if (!read) throw malformed('another message in the middle of a snapshot');
      void this.#answer(read);
    }
  }

  async #takeRecords(message: Records): Promise<void> {
    const { records, throughCommit, wantsSync, durableBranch, durableCommit } = message;
    const { replica, follower } = this.#store;
    if (records.length > 0) await replica.append(records, this.#prepares);
    if (this.#ownLogs === undefined) replica.noteActiveSynced(durableBranch, durableCommit);
    this.#receivedCommit = throughCommit + 1;
    this.#unsynced.push({ ownCommit: follower.lastCommit, ack: this.#receivedCommit });
    // A failure comes as the store's `failed` event.
    if (wantsSync) follower.flush().catch(() => undefined);
    this.#done();
  }

  async #takeCatalogChange(change: CatalogChange): Promise<void> {
    const { catalog, replica } = this.#store;
    if (!followsFrom(change, catalog.current)) throw malformed('a change to another catalog');
    // A catalog goes back only with a start, which says what becomes of the records too.
    if (change.uid > catalog.current.uid)
      await replica.replaceCatalog(checkScopes(withChange(catalog.current, change)));
    this.#done();
  }

  async #takeCodebooks({ codebooks }: Bodies['codebooks']): Promise<void> {
    await this.#store.replica.takeCodebooks(codebooks);
    this.#done();
  }

  /** The mender finds the damage for itself, and from then on it is in this copy's health too. */
  async #checkRecords({ records }: Bodies['damaged']): Promise<void> {
    const { vbuckets, mender } = this.#store;
    for (const { vbucket, seqno } of records) {
      if (vbucket >= vbuckets.length) throw malformed('a record of no vBucket');
      await mender.mendRecord({ vbucket, seqno });
    }
  }

  async #answer({ id, collectionId, key }: Bodies['read']): Promise<void> {
    const { catalog, view } = this.#store;
    const reply = { id, record: NO_RECORD, failure: '' };
    try {
      const collection = catalog.byId(collectionId);
      if (collection === undefined) throw new Error('it has no such collection');
      const name = new CollectionName(collection.scope, collection.name);
      reply.record = await view.get(name, key, (record) => record?.unpacked() ?? NO_RECORD);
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
    const { health, follower } = this.#store;
    if (health.failure !== undefined) return this.#channel.close(health.failure);
    const count =
      this.#unsynced.findLastIndex(({ ownCommit }) => ownCommit <= follower.durableCommit) + 1;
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

/** No change removes the default scope, so a catalog without it is an empty or a broken one. */
function checkScopes(catalog: Catalog): Catalog {
  if (catalog.scopes.some(({ name }) => name === DEFAULT_NAME)) return catalog;
  throw malformed('a catalog without the default scope');
}
