import type { RecordReader } from './record-reader.js';
import type { StoreState } from './store-state.js';
import type { TableLoader } from './table-loader.js';
import type { Entry } from './key-table.js';
import type { VBucket } from './vbucket.js';
import type { WritePath } from './write-path.js';

/** What operations need of an open store. */
export interface StoreParts {
  state: StoreState;
  loader: TableLoader;
  reader: RecordReader;
  path: WritePath;
  /** Whether readers see a document at this entry. If it has expired, its tombstone follows. */
  shows(vbucket: VBucket, entry: Entry): boolean;
}
