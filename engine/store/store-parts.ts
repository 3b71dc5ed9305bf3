import type { RecordReader } from './record-reader.js';
import type { StoreState } from './store-state.js';
import type { TableLoader } from './table-loader.js';
import type { StagedRecord, Task } from './task.js';
import type { Entry } from './key-table.js';
import type { VBucket } from './vbucket.js';
import type { WritePath } from './write-path.js';

/** Makes prepares of durable writes, when there are replicas. */
export interface Preparer {
  /** The ids of keys whose prepare was found open. They cannot be read until it is committed. */
  readonly recommitting: ReadonlySet<number>;
  applyTo(task: Pick<Task, 'controls'>): boolean;
  /** Throws if too few replicas are connected for the task's level. */
  checkPossible(task: Pick<Task, 'controls'>): void;
  /** Settles a task that logs nothing, once the log up to `commit` meets its level or its time is up. */
  awaitQuorum(task: Task<void>, commit: number): void;
  /** Stages the record whose key and value are at this place of the log's slab, as a prepare. */
  stage(record: StagedRecord, at: number): void;
}

/** What operations need of an open store. */
export interface StoreParts {
  state: StoreState;
  loader: TableLoader;
  reader: RecordReader;
  path: WritePath;
  prepares: Preparer;
  /** Whether readers see a document at this entry. If it has expired, its tombstone follows. */
  shows(vbucket: VBucket, entry: Entry): boolean;
}
