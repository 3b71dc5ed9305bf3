import { CouchbaseError } from '../../format/errors.js';

/** This node cannot be part of the cluster. Trying again will not help. */
export class ClusterError extends CouchbaseError {
  override readonly code: string = 'CLUSTER';
}

/** etcd did not answer, or refused. A change may have been made all the same. */
export class EtcdError extends CouchbaseError {
  override readonly code: string = 'ETCD';
}
