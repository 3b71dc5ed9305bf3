import { NO_TICKET } from '../keys/record-cache.js';
import type { KeyHolder, KeyState } from '../keys/key-states.js';
import type { CasParts } from '../../../format/cas.js';
import { RecordHeader } from '../../../format/record.js';
import type { Xattrs } from '../../../format/value.js';
import { DurabilityLevel } from './durability-level.js';
import type { VBucket, VBucketInfo } from '../keys/vbucket.js';

/** How a caller wants a write carried out. */
export interface WriteControls {
  level: DurabilityLevel;
  waitIfBusy: boolean;
  /** Undefined unless the caller gave one. */
  timeoutMs: number | undefined;
  /** Replicas that must have the write, and have it on disk, beyond what the level asks. */
  replicas?: { received: number; persisted: number };
  /** For a `DocumentWrite`: the least level that it needs if its key's present record has these xattrs. */
  levelOver?: (xattrs: Xattrs) => DurabilityLevel;
}

/** For the writes that a store makes for itself. */
export const PLAIN_WRITE: WriteControls = {
  level: DurabilityLevel.None,
  waitIfBusy: false,
  timeoutMs: undefined,
};

/** The revision that a write leaves. */
export interface Revision extends CasParts {
  rev: number;
  seqno: number;
  owner: VBucketInfo | undefined;
  /** Readers saw no document under the key before. */
  created: boolean;
}

/** A record on its way through the log, with what is needed to publish it. */
export class StagedRecord extends RecordHeader implements Revision {
  readonly op: WriteOp;
  /** Undefined for a record that concerns the whole store. */
  owner: VBucket | undefined;
  /** Of its key. */
  hash: number = 0;
  /** Undefined for a record that takes no turn on its key, such as a replica's. */
  state: KeyState | undefined;
  /** For its copy in the cache. */
  cacheTicket: number = NO_TICKET;
  created: boolean = false;
  /** Takes over from the publisher once the record is written and counted. */
  handOver: ((record: StagedRecord) => void) | undefined;

  constructor(op: WriteOp) {
    super();
    this.op = op;
  }
}

/** Makes prepares of durable writes, when there are replicas. */
export interface Preparer {
  appliesTo(controls: WriteControls): boolean;
  /** Throws if too few replicas are connected for the write's level. */
  checkPossible(controls: WriteControls): void;
  /** Resolves once all that is synced here meets the level. Rejects when the time for that is up. */
  awaitQuorum(controls: WriteControls): Promise<void>;
  /** Stages the record as a prepare. It keeps neither buffer. */
  stage(record: StagedRecord, key: Buffer, value: Buffer): void;
}

/** One call that writes, from when it is accepted until its promise settles. */
export abstract class WriteOp<Result = unknown> {
  /** They do not change once a record is staged. */
  controls: WriteControls;
  resolve!: (result: unknown) => void;
  reject!: (error: Error) => void;
  isSettled: boolean = false;
  /** Monotonic milliseconds. Set when the op first has to wait. */
  waitingSince: number | undefined;
  /** It has chosen to wait for a key that another caller has, and its timeout is running. */
  isContending: boolean = false;
  cancelTimer: (() => void) | undefined;
  /** The batch or the transaction for which it takes keys. */
  holder: KeyHolder | undefined;
  /** The transaction whose function has made this call outside the transaction. */
  origin: KeyHolder | undefined;
  /** The key that it waits for. */
  awaited: KeyState | undefined;
  /** The op behind this one in its queue. */
  next: WriteOp | undefined;

  constructor(controls: WriteControls) {
    this.controls = controls;
  }

  get isTransaction(): boolean {
    return false;
  }

  /** Whether it may need the body of the revision that it replaces. */
  get needsBody(): boolean {
    return true;
  }

  get needsSync(): boolean {
    return this.controls.level >= DurabilityLevel.MajorityAndPersistOnMaster;
  }

  /** Stages the op's records, or has the write queue try it again later, or throws. */
  abstract attempt(nowMs: number): void;

  /** Called when the op's last record has become visible, even if the caller has timed out. */
  finish(_record: StagedRecord): Result | undefined {
    return undefined;
  }

  /** Only the write queue calls it. */
  fail(error: Error): void {
    this.reject(error);
  }

  /** Called before the op first waits: it must stop depending on memory that its caller owns. */
  detach(): void {}

  /** Called when the op has failed: it must let go of the keys that it holds. */
  abandon(): void {}
}
