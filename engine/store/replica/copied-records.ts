/** Records of the active copy, on their way into a replica's own log. */
import { hashKey } from '../../../format/key-hash.js';
import { changesKeys } from '../../../format/order/key-changes.js';
import {
  decodeRecordHeader,
  endsPrepare,
  isPrepare,
  isProvisional,
  Mark,
} from '../../../format/record.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import type { KeyOrder } from '../order/key-order.js';
import { malformed } from '../../../format/replication.js';
import { PLAIN_WRITE, StagedRecord, WriteOp } from '../write/write-op.js';
import type { VBucket } from '../keys/vbucket.js';
import type { Role } from '../role.js';
import type { CasClock } from '../write/cas-clock.js';
import type { WritePath } from '../write/write-path.js';
import { type PreparedValue, prepareId, type ReceivedPrepares } from './sent-prepares.js';

interface CopiedRecordsDeps {
  role: Role;
  versions: Versions;
  order: KeyOrder;
  vbuckets: readonly VBucket[];
  casClock: CasClock;
  path: WritePath;
}

/** The records share a frame, so a crash leaves a batch whole. No key lookup has to be loaded for them. */
export class CopiedRecords extends WriteOp<void> {
  readonly #deps: CopiedRecordsDeps;
  readonly #bytes: Buffer;
  readonly #records: StagedRecord[] = [];
  /** For each prepare, and for each commit that came without its value. */
  readonly #prepared: Map<StagedRecord, PreparedValue> = new Map();

  /** Throws unless `bytes` holds at least one record, and each is the next of a replica vBucket. */
  constructor(deps: CopiedRecordsDeps, bytes: Buffer, prepares: ReceivedPrepares) {
    super(PLAIN_WRITE);
    this.#deps = deps;
    this.#bytes = bytes;
    const { role, vbuckets, casClock } = deps;
    const seqnos = new Map<number, number>();
    for (let at = 0; at < bytes.length;) {
      const record = new StagedRecord(this);
      const isWhole = decodeRecordHeader(bytes, at, record) && at + record.length <= bytes.length;
      const owner = isWhole && !record.isInValueFile ? vbuckets[record.vbucket] : undefined;
      if (
        !role.isReplica ||
        owner === undefined ||
        record.seqno !== (seqnos.get(owner.id) ?? owner.assignedSeqno) + 1
      ) {
        throw malformed('a record that is not the next of its vBucket');
      }
      seqnos.set(owner.id, record.seqno);
      record.owner = owner;
      // The write queue's gate comes next, and waits until the saved ceiling is above this CAS.
      casClock.observe(record.casSeconds, record.casNanos);
      const keyAt = at + record.headerLength;
      record.hash = hashKey(
        deps.versions.place.hashSeed,
        record.collectionId,
        bytes,
        keyAt,
        record.keyLength,
      );
      this.#trackPrepares(record, keyAt, prepares);
      record.handOver = () => this.#show(record, keyAt);
      this.#records.push(record);
      at += record.length;
    }
  }

  attempt(): void {
    const { log } = this.#deps.path;
    let at = 0;
    for (const record of this.#records) {
      record.owner!.assignedSeqno = record.seqno;
      // Staging gives the record this copy's commit number, and with that perhaps another length.
      const keyAt = at + record.headerLength;
      at += record.length;
      const prepared = this.#prepared.get(record);
      if (record.isBorrowing) {
        log.stageCommit(record, this.#bytes, keyAt, prepared!.value, prepared!.position);
      } else {
        log.stage(record, this.#bytes, keyAt, this.#bytes, keyAt + record.keyLength, false);
        if (prepared !== undefined) prepared.position = log.stagedPosition - record.valueLength;
      }
    }
    // The active copy counts them towards a majority as soon as they are written.
    log.checkBeforeWriting();
  }

  #trackPrepares(record: StagedRecord, keyAt: number, prepares: ReceivedPrepares): void {
    const opens = isPrepare(record.kind);
    if (!opens && !endsPrepare(record) && !record.isBorrowing) return;
    const id = prepareId(record, this.#bytes, keyAt);
    let prepared = prepares.get(id);
    prepares.delete(id);
    if (record.isBorrowing) {
      const isItsCommit =
        (record.marks & Mark.Commits) !== 0 &&
        !isProvisional(record.kind) &&
        prepared?.checksum === record.valueChecksum &&
        prepared.value.length === record.valueLength;
      if (!isItsCommit) throw malformed('a record without its value, and no prepare that has it');
      this.#prepared.set(record, prepared!);
    } else if (opens) {
      const valueAt = keyAt + record.keyLength;
      const value = Buffer.from(this.#bytes.subarray(valueAt, valueAt + record.valueLength));
      prepared = { value, checksum: record.valueChecksum, position: -1 };
      prepares.set(id, prepared);
      this.#prepared.set(record, prepared);
    }
  }

  #show(record: StagedRecord, keyAt: number): void {
    const { order, path } = this.#deps;
    if (!isProvisional(record.kind)) record.owner!.show(record.seqno, record.cacheTicket);
    if (changesKeys(record)) order.changed(record, this.#bytes, keyAt);
    if (record === this.#records.at(-1)) path.queue.succeed(this, undefined);
  }
}
