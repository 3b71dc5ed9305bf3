import { CouchbaseError } from '../../format/errors.js';
import type { ErrorCode } from '../../format/error-codes.js';

/** This node cannot be part of the cluster. Trying again will not help. */
export class ClusterError extends CouchbaseError {
  override readonly code: ErrorCode = 'CLUSTER';
}

/** etcd did not answer, or refused. A change may have been made all the same. */
export class EtcdError extends CouchbaseError {
  override readonly code: ErrorCode = 'ETCD';
}
