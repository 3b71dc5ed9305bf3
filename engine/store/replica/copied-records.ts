/** Records of the active copy, on their way into a replica's own log. */
import {
  decodeRecordHeader,
  isProvisional,
  RECORD_HEADER_BYTES,
  RecordKind,
} from '../../../format/record.js';
import { malformed } from '../../../format/replication.js';
import { PLAIN_WRITE, StagedRecord, WriteOp } from '../write/write-op.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { KeyProbe } from '../keys/key-probe.js';
import type { VBucket } from '../keys/vbucket.js';
import type { Role } from '../role.js';
import type { CasClock } from '../write/cas-clock.js';
import type { WritePath } from '../write/write-path.js';

interface CopiedRecordsDeps {
  role: Role;
  catalog: LiveCatalog;
  vbuckets: readonly VBucket[];
  casClock: CasClock;
  path: WritePath;
}

/** The records share a frame, so a crash leaves a batch whole. No key table has to be loaded for them. */
export class CopiedRecords extends WriteOp<void> {
  readonly #deps: CopiedRecordsDeps;
  readonly #bytes: Buffer;
  readonly #records: StagedRecord[] = [];

  /** Throws unless `bytes` holds at least one record, and each is the next of a replica vBucket. */
  constructor(deps: CopiedRecordsDeps, probe: KeyProbe, bytes: Buffer) {
    super(PLAIN_WRITE);
    this.#deps = deps;
    this.#bytes = bytes;
    const { role, vbuckets, casClock } = deps;
    const seqnos = new Map<number, number>();
    for (let at = 0; at < bytes.length;) {
      const record = new StagedRecord(this);
      const isWhole = decodeRecordHeader(bytes, at, record) && at + record.length <= bytes.length;
      const owner =
        isWhole && record.kind !== RecordKind.Catalog ? vbuckets[record.vbucket] : undefined;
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
      const keyAt = at + RECORD_HEADER_BYTES;
      record.handOver = () => this.#show(record, probe, keyAt);
      this.#records.push(record);
      at += record.length;
    }
  }

  attempt(): void {
    const { log } = this.#deps.path;
    let at = 0;
    for (const record of this.#records) {
      record.owner!.assignedSeqno = record.seqno;
      log.stageCopy(record, this.#bytes, at, false);
      at += record.length;
    }
    // The active copy counts them towards a majority as soon as they are written.
    log.checkBeforeWriting();
  }

  #show(record: StagedRecord, probe: KeyProbe, keyAt: number): void {
    const { catalog, path } = this.#deps;
    const owner = record.owner!;
    const { table } = owner;
    if (table !== undefined && !isProvisional(record.kind) && catalog.has(record.collectionId)) {
      probe.setBytes(record.collectionId, this.#bytes, keyAt, record.keyLength);
      owner.show(table, table.find(probe) || table.add(probe), record, record.segmentOffset);
    }
    if (record === this.#records.at(-1)) path.queue.succeed(this, undefined);
  }
}
