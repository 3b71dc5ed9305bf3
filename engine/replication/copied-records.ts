/** Records of the active copy, on their way into a replica's own log. */
import {
  decodeRecordHeader,
  isProvisional,
  RECORD_HEADER_BYTES,
  RecordKind,
} from '../../format/record.js';
import { malformed } from '../../format/replication.js';
import type { StoreParts } from '../store/store-parts.js';
import { PLAIN_WRITE, StagedRecord, Task } from '../store/task.js';

/** They share a frame, so a crash leaves a batch whole. No key table has to be loaded for them. */
export class CopiedRecords extends Task<void> {
  readonly #parts: StoreParts;
  readonly #bytes: Buffer;
  readonly #records: StagedRecord[] = [];

  /** Throws unless `bytes` holds at least one record, and each is the next of a replica vBucket. */
  constructor(parts: StoreParts, bytes: Buffer) {
    super(PLAIN_WRITE);
    this.#parts = parts;
    this.#bytes = bytes;
    const { vbuckets, casClock } = parts.state;
    const seqnos = new Map<number, number>();
    for (let at = 0; at < bytes.length;) {
      const record = new StagedRecord(this);
      const isWhole = decodeRecordHeader(bytes, at, record) && at + record.length <= bytes.length;
      const owner =
        isWhole && record.kind !== RecordKind.Catalog ? vbuckets[record.vbucket] : undefined;
      if (!owner?.isReplica || record.seqno !== (seqnos.get(owner.id) ?? owner.assignedSeqno) + 1) {
        throw malformed('a record that is not the next of its vBucket');
      }
      seqnos.set(owner.id, record.seqno);
      record.owner = owner;
      // Before the gate, which then sees to it that the manifest's ceiling is above it.
      casClock.observe(record.casSeconds, record.casNanos);
      const keyAt = at + RECORD_HEADER_BYTES;
      record.handOver = () => this.#show(record, keyAt);
      this.#records.push(record);
      at += record.length;
    }
  }

  attempt(): void {
    const { log } = this.#parts.path;
    let at = 0;
    for (const record of this.#records) {
      record.owner!.assignedSeqno = record.seqno;
      log.stageCopy(record, this.#bytes, at, false);
      at += record.length;
    }
    // The active copy counts them towards a majority as soon as they are written.
    log.checkBeforeWriting();
  }

  finish(): void {}

  #show(record: StagedRecord, keyAt: number): void {
    const { state, path } = this.#parts;
    const { probe, catalog } = state;
    const owner = record.owner!;
    const { table } = owner;
    if (table !== undefined && !isProvisional(record.kind) && catalog.byId(record.collectionId)) {
      probe.setBytes(record.collectionId, this.#bytes, keyAt, record.keyLength);
      owner.show(table, table.find(probe) || table.add(probe), record, record.segmentOffset);
    }
    if (record === this.#records.at(-1)) path.scheduler.succeed(this, undefined);
  }
}
