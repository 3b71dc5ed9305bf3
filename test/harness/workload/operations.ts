import { BATCH } from './batch-operation.js';
import { BUCKET_OPERATIONS } from './bucket-operations.js';
import { DOCUMENT_OPERATIONS } from './document-operations.js';
import { EDIT_OPERATIONS } from './edit-operations.js';
import type { Operation } from './operation.js';

/** Everything that the workload can do. An entry here runs in every mode. */
export const OPERATIONS: Readonly<Record<string, Operation>> = {
  ...DOCUMENT_OPERATIONS,
  ...EDIT_OPERATIONS,
  batch: BATCH,
  ...BUCKET_OPERATIONS,
};
