/**
 * The operations of the built-in workload. To add one, add an entry to a table in this folder:
 * `generate` picks its arguments, `perform` calls the bucket, and `effect` does the same to the model.
 */
import { BATCH_OPERATIONS } from './batch-operations.js';
import { BUCKET_OPERATIONS } from './bucket-operations.js';
import { DOCUMENT_OPERATIONS } from './document-operations.js';
import { EDIT_OPERATIONS } from './edit-operations.js';
import { INDEX_OPERATIONS } from './index-operations.js';
import type { Operation } from './operation.js';
import { SUBDOC_OPERATIONS } from './subdoc-operations.js';

/** Everything that the workload can do. An entry here runs in every mode. */
export const OPERATIONS: Readonly<Record<string, Operation>> = {
  ...DOCUMENT_OPERATIONS,
  ...EDIT_OPERATIONS,
  ...SUBDOC_OPERATIONS,
  ...BATCH_OPERATIONS,
  ...INDEX_OPERATIONS,
  ...BUCKET_OPERATIONS,
};
