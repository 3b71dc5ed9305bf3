/** What stands behind a server: one store, or a node's part of a cluster. */
import type { Catalog, Settings } from '../../format/manifest.js';
import type { CollectionManager } from '../api/collection-manager.js';
import type { HealthReport } from '../../wal/tasks/health.js';
import type { Copy } from './copy.js';
import type { ClusterMap } from './topology.js';
import type { Labels, Metric } from '../api/metrics.js';
import type { DocumentName } from './protocol/transaction-requests.js';

export type Role = 'active' | 'replica' | 'any';

export interface BucketFacts extends Omit<Settings, 'purgeInterval'> {
  id: string;
  documents: number;
  diskBytes: number;
  cacheBytes: number;
}

export interface Backend {
  /** A change is a new object, and `mapListeners` hear of it. */
  readonly map: ClusterMap;
  readonly mapListeners: Set<() => void>;
  /** False while another node may have taken this one's place. It can change at any moment. */
  readonly isServing: boolean;
  readonly catalog: Catalog;
  /** Throws a refusal unless this node has that copy of the vBucket. */
  copyOf(vbucket: number, role: Role): Copy;
  /** Settles soon, and never rejects. A request for the vBucket does best to wait for it. */
  changeUnderWay(vbucket: number): Promise<void> | undefined;
  collections(): CollectionManager;
  flush(): Promise<void>;
  /** Whether a committed attempt has nothing left to do on these documents. It rejects if one cannot be read. */
  areUnstaged(attempt: string, documents: DocumentName[]): Promise<boolean>;
  facts(): Promise<BucketFacts>;
  health(): HealthReport['state'];
  /** The stores that are open here, with what tells them apart in the metrics. */
  copies(): [Labels, Copy][];
  metrics(): Metric[];
  /** Reports a bug. */
  notify(error: Error): void;
}
