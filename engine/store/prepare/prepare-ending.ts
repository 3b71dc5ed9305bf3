/** The records that end a prepared write: its commits, or its aborts. */
import { Mark, RecordKind } from '../../../format/record.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import { PLAIN_WRITE, StagedRecord, WriteOp } from '../write/write-op.js';
import type { WritePath } from '../write/write-path.js';

export interface Prepare {
  record: StagedRecord;
  key: Buffer;
  value: Buffer;
  /** Where the log has the value, or -1 for a prepare that was found at open. */
  valuePosition: number;
  /** Of the live record that its commit will supersede, or 0. */
  replacedWeight: number;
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
    record.state = prepared.state;
    record.hash = prepared.hash;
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

  #stageCommit(
    record: StagedRecord,
    { record: prepared, key, value, valuePosition, replacedWeight }: Prepare,
  ): void {
    const isMutation = prepared.kind === RecordKind.PreparedMutation;
    record.kind = isMutation ? RecordKind.Mutation : RecordKind.Deletion;
    record.marks |= Mark.Commits;
    record.valueLength = prepared.valueLength;
    record.valueChecksum = prepared.valueChecksum;
    record.datatype = prepared.datatype;
    record.coding = prepared.coding;
    record.codebook = prepared.codebook;
    record.flags = prepared.flags;
    record.expiry = prepared.expiry;
    record.replacedWeight = replacedWeight;
    const { path } = this.#deps;
    path.log.stageCommit(record, key, 0, value, valuePosition);
    path.stageEntries(record.state!);
  }

  #stageAbort(record: StagedRecord, { record: prepared, key }: Prepare, nowMs: number): void {
    const { path } = this.#deps;
    record.kind = RecordKind.Abort;
    record.expiry = Math.floor(nowMs / 1000);
    record.replacedWeight = prepared.weight;
    record.sumValue(key, 0);
    record.handOver = () => {
      if ((record.marks & Mark.BatchContinues) === 0) path.queue.succeed(this, undefined);
      path.queue.releaseKey(record.state!);
    };
    // The abort is synced at once, since a crash that loses an abort commits its prepare after all.
    path.log.stage(record, key, 0, key, 0, true);
  }
}
