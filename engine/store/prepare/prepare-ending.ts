/** The records that end a prepared write: its commits, or its aborts. */
import { Mark, RECORD_HEADER_BYTES, RecordKind } from '../../../format/record.js';
import { EntryState } from '../keys/key-table.js';
import { PLAIN_WRITE, StagedRecord, WriteOp } from '../write/write-op.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { WritePath } from '../write/write-path.js';

export interface Prepare {
  record: StagedRecord;
  /** The whole record, as it was logged. */
  bytes: Buffer;
}

export interface PrepareEndingDeps {
  catalog: LiveCatalog;
  path: WritePath;
}

/** If it fails, the keys stay busy, and it may be tried again. */
export class PrepareEnding extends WriteOp<void> {
  readonly #deps: PrepareEndingDeps;
  readonly #prepares: readonly Prepare[];
  readonly #commits: boolean;

  constructor(deps: PrepareEndingDeps, prepares: readonly Prepare[], commits: boolean) {
    // The prepare is what lasts: after a crash that loses a commit, it is committed again.
    super(PLAIN_WRITE);
    this.#deps = deps;
    this.#prepares = prepares;
    this.#commits = commits;
  }

  attempt(nowMs: number): void {
    const { catalog } = this.#deps;
    for (const prepare of this.#prepares) {
      const record = this.#recordFor(prepare.record);
      const isWanted = this.#commits && catalog.has(record.collectionId);
      if (isWanted) this.#stageCommit(record, prepare);
      else this.#stageAbort(record, prepare, nowMs);
    }
  }

  #recordFor(prepared: StagedRecord): StagedRecord {
    const record = new StagedRecord(this);
    record.owner = prepared.owner;
    record.entry = prepared.entry;
    record.vbucket = prepared.vbucket;
    record.collectionId = prepared.collectionId;
    record.keyLength = prepared.keyLength;
    record.casSeconds = prepared.casSeconds;
    record.casNanos = prepared.casNanos;
    record.rev = prepared.rev;
    record.marks = prepared.marks;
    // The caller is told the seqno at which its write took effect.
    record.seqno = prepared.seqno = ++prepared.owner!.assignedSeqno;
    return record;
  }

  #stageCommit(record: StagedRecord, { record: prepared, bytes }: Prepare): void {
    const table = record.owner!.table!;
    const isMutation = prepared.kind === RecordKind.PreparedMutation;
    record.kind = isMutation ? RecordKind.Mutation : RecordKind.Deletion;
    record.marks |= Mark.Commits;
    record.valueLength = prepared.valueLength;
    record.datatype = prepared.datatype;
    record.flags = prepared.flags;
    record.expiry = prepared.expiry;
    if (table.state(record.entry) === EntryState.Live)
      record.replacedLength = table.length(record.entry);
    this.#deps.path.log.stageCopy(record, bytes, 0, false);
  }

  #stageAbort(record: StagedRecord, { record: prepared, bytes }: Prepare, nowMs: number): void {
    const { path } = this.#deps;
    record.kind = RecordKind.Abort;
    record.expiry = Math.floor(nowMs / 1000);
    record.replacedLength = prepared.length;
    record.handOver = () => {
      if ((record.marks & Mark.BatchContinues) === 0) path.queue.succeed(this, undefined);
      path.queue.releaseKey(record.owner!, record.entry);
    };
    const keyAt = path.log.reserve(record.length) + RECORD_HEADER_BYTES;
    bytes.copy(path.log.slab, keyAt, RECORD_HEADER_BYTES, record.length);
    // The abort is synced at once, since a crash that loses an abort commits its prepare after all.
    path.log.stage(record, true);
  }
}
