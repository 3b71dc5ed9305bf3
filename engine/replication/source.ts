/**
 * Sends a store's records to one sink, in commit order, as soon as they are written. It reads them
 * back from the log, so a sink that is slow costs no memory, and one that the log has left behind
 * gets a snapshot.
 */
import { type Catalog, decodeCatalogChange, type StoredCodebook } from '../../format/manifest.js';
import {
  borrowingHead,
  endsPrepare,
  hasIntactValue,
  isPrepare,
  Mark,
  NO_VBUCKET,
  POINTER_BYTES,
  RecordKind,
} from '../../format/record.js';
import type { Ack, Position } from '../../format/replication.js';
import { typedError } from '../../wal/io/disk.js';
import { branchOf, prepareId, type StoredRecord, type Store } from '../store/index.js';
import type { Channel } from './channel.js';
import { OutgoingDamage } from './outgoing-damage.js';
import { keptSeqnos } from './position.js';
import { SendWindow } from './send-window.js';

const MESSAGE_BYTES: number = 256 * 1024;

/** What the next records message covers. */
interface Ahead {
  /** Those that the sink lacks. */
  records: StoredRecord[];
  through: number;
  bytes: number;
  /** The change to the catalog that comes next, and has to be sent. */
  catalog?: StoredRecord;
}

export class Source {
  /** As commit numbers of this store. -1 until the sink has acknowledged any records message. */
  receivedCommit: number = -1;
  persistedCommit: number = -1;
  /** The sink has caught up once it has the log this far. */
  targetCommit: number;
  readonly #store: Store;
  readonly #channel: Channel;
  readonly #window: SendWindow;
  readonly #damage: OutgoingDamage;
  readonly #stopListening: () => void;
  /** The open prepares whose values the sink has been sent intact since the last start, by `prepareId`. */
  readonly #sentPrepares: Set<string> = new Set();
  /** What the sink will have of each vBucket, once it has dealt with all that was sent. */
  #seqnos: number[];
  #sentCommit: number;
  /** The catalog of the last start has every change up to this commit number. */
  #catalogCommit: number = 0;
  /** A records message is due even if there are no records, to say how far the sink is. */
  #owesMessage: boolean = true;
  #sentCodebooks: readonly StoredCodebook[] = [];
  #snapshot: Promise<void> | undefined;
  /** Nothing is sent while a record of the log is being mended. */
  #mend: Promise<void> | undefined;
  #read: (commit: number) => StoredRecord;

  /** The store's log writer must be running. */
  constructor(store: Store, channel: Channel, position: Position) {
    const { follower, events } = store;
    const { segments, failoverLogs: logs, checkpointedCommit } = follower.version;
    this.#store = store;
    this.#channel = channel;
    this.#window = new SendWindow(channel);
    this.#damage = new OutgoingDamage(store, channel);
    this.#read = this.#newReader();
    this.#seqnos = keptSeqnos(store, position);
    this.#sentCommit = checkpointedCommit;
    this.targetCommit = follower.lastCommit;
    const isLogEnough = this.#seqnos.every(
      (seqno, id) => seqno === position.highSeqnos[id] && seqno >= segments[id]!.summary.highSeqno,
    );
    if (isLogEnough) {
      // Records that the sink has are not read, so damage to them here does not cut the sink off.
      this.#sentCommit = follower.commitCoveredBy(this.#seqnos);
      this.#window.send({
        start: {
          logs,
          catalog: this.#catalogForStart(),
          snapshot: null,
          codebooks: this.#unsentCodebooks(),
        },
      });
    } else {
      this.#startSnapshot();
    }
    this.#stopListening = events.on('written', this.#pump);
    this.#pump();
  }

  get isSendingSnapshot(): boolean {
    return this.#snapshot !== undefined;
  }

  acknowledge({ messages, receivedCommit, persistedCommit }: Ack): void {
    this.#window.acknowledge(messages);
    this.receivedCommit = Math.min(this.#sentCommit, receivedCommit - 1);
    this.persistedCommit = Math.min(this.receivedCommit, persistedCommit - 1);
    this.#pump();
  }

  /** Call it once the channel is closed. */
  async stop(): Promise<void> {
    this.#stopListening();
    this.#window.wake();
    await Promise.all([this.#snapshot, this.#mend]);
  }

  #newReader(): (commit: number) => StoredRecord {
    return this.#store.follower.logReader(MESSAGE_BYTES, (record) =>
      this.#sentPrepares.has(prepareId(record, record.bytes, record.keyAt)),
    );
  }

  #pauseFor(mend: Promise<unknown>): void {
    this.#mend = mend.then(
      () => {
        this.#mend = undefined;
        // The last one may hold the bytes from before the mend.
        this.#read = this.#newReader();
        this.#pump();
      },
      (error: unknown) => this.#channel.close(typedError(error)),
    );
  }

  readonly #pump = (): void => {
    const { follower } = this.#store;
    try {
      while (
        this.#snapshot === undefined &&
        this.#mend === undefined &&
        this.#channel.failure === undefined &&
        this.#window.isOpen
      ) {
        if (this.#sentCommit < follower.version.checkpointedCommit) this.#startSnapshot();
        else if (this.#sentCommit < follower.lastCommit || this.#owesMessage) this.#sendRecords();
        else return;
      }
    } catch (error) {
      this.#channel.close(typedError(error));
    }
  };

  #startSnapshot(): void {
    this.#snapshot = this.#sendSnapshot().then(
      () => {
        this.targetCommit = this.#store.follower.lastCommit;
        this.#owesMessage = true;
        this.#snapshot = undefined;
        this.#pump();
      },
      (error: unknown) => this.#channel.close(typedError(error)),
    );
  }

  /** Brings the sink from wherever it is to this store's last checkpoint, out of the segments. */
  async #sendSnapshot(): Promise<void> {
    const { follower } = this.#store;
    const window = this.#window;
    this.#sentPrepares.clear();
    const snapshot = await follower.snapshot(this.#seqnos);
    try {
      const logs = follower.version.failoverLogs;
      window.send({
        start: {
          logs,
          catalog: this.#catalogForStart(),
          snapshot: snapshot.outline,
          codebooks: this.#unsentCodebooks(),
        },
      });
      for await (const pieces of snapshot.pieces(this.#damage, () => window.opened())) {
        const bytes = pieces.reduce((sum, { records }) => sum + records.length, 0);
        window.send({ segmentData: { pieces } }, bytes);
      }
      window.send({ snapshotEnd: {} });
      this.#damage.announce();
    } finally {
      snapshot.release();
    }
    this.#sentCommit = snapshot.commit;
    this.#seqnos = snapshot.outline.segments.map(({ summary }) => summary.highSeqno);
  }

  /** It changes nothing, so it can be done again after a mend. */
  #readAhead(): Ahead {
    const { lastCommit } = this.#store.follower;
    const records: StoredRecord[] = [];
    let through = this.#sentCommit;
    let bytes = 0;
    for (
      let isInBatch = false;
      through < lastCommit && (isInBatch || bytes < MESSAGE_BYTES);
      through++
    ) {
      const record = this.#read(through + 1);
      // A commit counts with its value, which the sink may have to log again.
      bytes += record.weight;
      if (record.vbucket === NO_VBUCKET && record.commit > this.#catalogCommit)
        return { records, through, bytes, catalog: record };
      isInBatch = (record.marks & Mark.BatchContinues) !== 0;
      if (record.kind !== RecordKind.StoreWide && record.seqno > this.#seqnos[record.vbucket]!)
        records.push(record);
    }
    return { records, through, bytes };
  }

  #sendRecords(): void {
    let ahead: Ahead;
    try {
      ahead = this.#readAhead();
    } catch (error) {
      return this.#pauseFor(this.#damage.mend(error));
    }
    const damaged = ahead.records.filter(
      (record) => !record.isBorrowing && !hasIntactValue(record.bytes, record.at, record),
    );
    if (!this.#damage.havePassed(damaged)) return this.#pauseFor(this.#damage.passes(damaged));
    this.#send(ahead, damaged);
  }

  #send({ records: read, through, bytes, catalog }: Ahead, damaged: readonly StoredRecord[]): void {
    const { follower, prepares } = this.#store;
    const codebooks = this.#unsentCodebooks();
    if (codebooks.length > 0) this.#window.send({ codebooks: { codebooks } });
    const firstCommit = this.#sentCommit + 1;
    const parts = read.map((record) => this.#bytesToSend(record, !damaged.includes(record)));
    for (const { vbucket, seqno } of read) this.#seqnos[vbucket] = seqno;
    this.#sentCommit = through;
    const { durableCommit } = follower;
    const records = {
      records: Buffer.concat(parts),
      throughCommit: this.#sentCommit,
      wantsSync:
        this.#owesMessage || firstCommit <= Math.max(this.targetCommit, prepares.syncWantedCommit),
      durableBranch: branchOf(follower.version.branches, durableCommit)?.id ?? 0,
      durableCommit,
    };
    this.#window.send({ records }, bytes);
    if (damaged.length > 0) this.#damage.announce();
    this.#owesMessage = catalog !== undefined;
    if (catalog !== undefined) this.#sendCatalog(catalog);
  }

  #bytesToSend(record: StoredRecord, isIntact: boolean): Buffer {
    const { bytes, at, keyAt } = record;
    const sinkHasValue =
      endsPrepare(record) &&
      this.#sentPrepares.delete(prepareId(record, bytes, keyAt)) &&
      record.kind !== RecordKind.Abort;
    if (sinkHasValue) return borrowingHead(record, bytes.subarray(keyAt));
    if (isIntact && isPrepare(record.kind) && record.valueLength > POINTER_BYTES)
      this.#sentPrepares.add(prepareId(record, bytes, keyAt));
    return bytes.subarray(at, at + record.length);
  }

  /** The caller sends them. */
  #unsentCodebooks(): StoredCodebook[] {
    const sent = this.#sentCodebooks;
    this.#sentCodebooks = this.#store.follower.version.codebooks;
    return sent === this.#sentCodebooks
      ? []
      : this.#sentCodebooks.filter((codebook) => !sent.includes(codebook));
  }

  /** A change takes effect in the tick in which its record becomes durable. */
  #catalogForStart(): Catalog {
    this.#catalogCommit = this.#store.follower.durableCommit;
    return this.#store.catalog.current;
  }

  #sendCatalog(record: StoredRecord): void {
    const catalogChange = record.takeValue() && decodeCatalogChange(record.body);
    if (!catalogChange) throw record.damage('the list of collections cannot be read');
    this.#window.send({ catalogChange });
    this.#sentCommit++;
  }
}
