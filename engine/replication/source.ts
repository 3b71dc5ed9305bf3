/**
 * Sends a store's records to one sink, in commit order, as soon as they are written. It reads them
 * back from the log, so a sink that is slow costs no memory, and one that the log has left behind
 * gets a snapshot.
 */
import { decodeCatalog } from '../../format/manifest.js';
import { hasIntactValue, Mark, RecordKind } from '../../format/record.js';
import type { Ack, Position } from '../../format/replication.js';
import { typedError } from '../../wal/disk.js';
import { type FoundRecord, RecordWindow } from '../feed/record-window.js';
import { branchOf } from '../store/branches.js';
import type { Store } from '../store/store.js';
import type { Channel } from './channel.js';
import { keptSeqnos } from './position.js';
import { SendWindow } from './send-window.js';
import { sendSnapshot } from './snapshot-sender.js';

const MESSAGE_BYTES: number = 256 * 1024;

export class Source {
  /** As commit numbers of this store. -1 until the sink has acknowledged any records message. */
  receivedCommit: number = -1;
  persistedCommit: number = -1;
  /** The sink has caught up once it has the log this far. */
  targetCommit: number;
  readonly #store: Store;
  readonly #channel: Channel;
  readonly #window: SendWindow;
  readonly #checksValues: boolean;
  readonly #logWindow: RecordWindow = new RecordWindow(MESSAGE_BYTES);
  /** What the sink will have of each vBucket, once it has dealt with all that was sent. */
  #seqnos: number[];
  #sentCommit: number;
  /** A records message is due even if there are no records, to say how far the sink is. */
  #owesMessage: boolean = true;
  #snapshot: Promise<void> | undefined;

  /**
   * The store's log writer must be running. With `checksValues`, a damaged value among those that
   * the sink has to catch up on closes the channel. Otherwise it is sent as it is.
   */
  constructor(store: Store, channel: Channel, position: Position, checksValues: boolean = false) {
    const { state, path } = store;
    const manifest = state.manifest.state;
    this.#store = store;
    this.#channel = channel;
    this.#window = new SendWindow(channel);
    this.#checksValues = checksValues;
    this.#seqnos = keptSeqnos(state, position);
    this.#sentCommit = manifest.checkpointedCommit;
    this.targetCommit = state.commits.lastCommit;
    const isLogEnough = this.#seqnos.every(
      (seqno, id) =>
        seqno === position.highSeqnos[id] && seqno >= manifest.segments[id]!.summary.highSeqno,
    );
    if (isLogEnough) {
      this.#skipKnownRecords();
      this.#window.send({
        start: { logs: manifest.failoverLogs, catalog: state.catalog.current, snapshot: null },
      });
    } else {
      this.#startSnapshot();
    }
    path.writeListeners.add(this.#pump);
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
    this.#store.path.writeListeners.delete(this.#pump);
    this.#window.wake();
    await this.#snapshot;
  }

  readonly #pump = (): void => {
    const { commits, manifest } = this.#store.state;
    try {
      while (
        this.#snapshot === undefined &&
        this.#channel.failure === undefined &&
        this.#window.isOpen
      ) {
        if (this.#sentCommit < manifest.state.checkpointedCommit) this.#startSnapshot();
        else if (this.#sentCommit < commits.lastCommit || this.#owesMessage) this.#sendRecords();
        else return;
      }
    } catch (error) {
      this.#channel.close(typedError(error));
    }
  };

  /** They are not read, so damage to them does not cut this store off from a sink that has them intact. */
  #skipKnownRecords(): void {
    const { vbuckets, commits, manifest } = this.#store.state;
    const lacking = vbuckets
      .filter((vbucket) => this.#seqnos[vbucket.id]! < vbucket.seqnoBefore(Infinity))
      .map(({ id, tail }) => tail.positionOf(this.#seqnos[id]! + 1));
    const position = Math.min(...lacking);
    // A later catalog record may not be in the start's catalog yet.
    const { durableCommit } = manifest.state;
    while (this.#sentCommit < durableCommit && commits.positionOf(this.#sentCommit + 1) < position)
      this.#sentCommit++;
  }

  #startSnapshot(): void {
    this.#snapshot = sendSnapshot(this.#store, this.#window, this.#seqnos, this.#checksValues).then(
      ({ commit, seqnos }) => {
        this.#sentCommit = commit;
        this.#seqnos = seqnos;
        this.targetCommit = this.#store.state.commits.lastCommit;
        this.#owesMessage = true;
        this.#snapshot = undefined;
        this.#pump();
      },
      (error: unknown) => this.#channel.close(typedError(error)),
    );
  }

  #sendRecords(): void {
    const { state, path, prepares } = this.#store;
    const firstCommit = this.#sentCommit + 1;
    const parts: Buffer[] = [];
    let catalog: FoundRecord | undefined;
    let bytes = 0;
    let isInBatch = false;
    while (this.#sentCommit < state.commits.lastCommit && (isInBatch || bytes < MESSAGE_BYTES)) {
      const record = this.#read(this.#sentCommit + 1);
      bytes += record.length;
      if (record.kind === RecordKind.Catalog) {
        catalog = record;
        break;
      }
      this.#sentCommit++;
      isInBatch = (record.marks & Mark.BatchContinues) !== 0;
      if (record.seqno <= this.#seqnos[record.vbucket]!) continue;
      const isChecked = this.#checksValues && record.commit <= this.targetCommit;
      if (isChecked && !hasIntactValue(record.bytes, record.at, record))
        throw record.damage('bad value checksum');
      this.#seqnos[record.vbucket] = record.seqno;
      parts.push(record.bytes.subarray(record.at, record.end));
    }

    const { durableCommit } = path.flusher;
    const records = {
      records: Buffer.concat(parts),
      throughCommit: this.#sentCommit,
      wantsSync:
        this.#owesMessage || firstCommit <= Math.max(this.targetCommit, prepares.syncWantedCommit),
      durableBranch: branchOf(state.manifest.state.branches, durableCommit)?.id ?? 0,
      durableCommit,
    };
    this.#window.send({ records }, bytes);
    this.#owesMessage = catalog !== undefined;
    if (catalog !== undefined) this.#sendCatalog(catalog);
  }

  #sendCatalog(record: FoundRecord): void {
    const catalog = hasIntactValue(record.bytes, record.at, record) && decodeCatalog(record.body);
    if (!catalog) throw record.damage('the list of collections cannot be read');
    this.#window.send({ catalog });
    this.#sentCommit++;
  }

  #read(commit: number): FoundRecord {
    const { commits, logFiles } = this.#store.state;
    const position = commits.positionOf(commit);
    const generation = logFiles.holding(position);
    const { reader, length } = generation;
    const record = this.#logWindow.recordAt(reader, generation.offsetOf(position), length);
    if (record.commit !== commit) throw record.damage('another record is in its place');
    if (record.isWhole) return record;
    record.bytes = Buffer.allocUnsafe(record.length);
    record.at = 0;
    if (reader.read(record.bytes, 0, record.length, record.offset) === record.length) return record;
    throw record.damage('the file is cut short');
  }
}
