import type { CasParts } from '../../format/cas.js';
import { RecordHeader } from '../../format/record.js';
import { DurabilityLevel } from './durability-level.js';
import { type Entry, NO_ENTRY } from './key-table.js';
import type { VBucket } from './vbucket.js';

/** How a caller wants a write carried out. */
export interface WriteControls {
  level: DurabilityLevel;
  waitIfBusy: boolean;
  /** Undefined unless the caller gave one. */
  timeoutMs: number | undefined;
  /** Replicas that must have the write, and have it on disk, beyond what the level asks. */
  replicas?: { received: number; persisted: number };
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
  owner: VBucket | undefined;
  /** Readers saw no document under the key before. */
  created: boolean;
}

/** A record on its way through the log, with what is needed to publish it. */
export class StagedRecord extends RecordHeader implements Revision {
  readonly task: Task;
  /** Undefined for a record that concerns the whole store. */
  owner: VBucket | undefined;
  entry: Entry = NO_ENTRY;
  segmentOffset: number = 0;
  created: boolean = false;
  /** Takes over from the publisher once the record is written and counted. */
  handOver: ((record: StagedRecord) => void) | undefined;

  constructor(task: Task) {
    super();
    this.task = task;
  }
}

/** One call that writes, from when it is accepted until its promise settles. */
export abstract class Task<Result = unknown> {
  readonly controls: WriteControls;
  resolve!: (result: unknown) => void;
  reject!: (error: Error) => void;
  isSettled: boolean = false;
  /** Monotonic milliseconds. Set when the task first has to wait. */
  waitingSince: number | undefined;
  /** It has chosen to wait for a key that another caller has, and its timeout is running. */
  isContending: boolean = false;
  cancelTimer: (() => void) | undefined;
  /** The task behind this one in its queue. */
  next: Task | undefined;

  constructor(controls: WriteControls) {
    this.controls = controls;
  }

  get needsSync(): boolean {
    return this.controls.level >= DurabilityLevel.MajorityAndPersistOnMaster;
  }

  /** Stages the task's records, or asks the write path to try it again later, or throws. */
  abstract attempt(nowMs: number): void;

  /** Called when the task's last record has become visible, even if the caller has timed out. */
  abstract finish(record: StagedRecord): Result;

  /** Called before the task first waits: it must stop depending on memory that its caller owns. */
  detach(): void {}

  /** Called when the task has failed: it must let go of the keys that it holds. */
  abandon(): void {}
}
