// Loaded into a node. A planted bug: durable writes do not wait for replicas.
import { ShardReplicas } from '../../../dist/engine/cluster/shard-replicas.js';

ShardReplicas.prototype.receivedBy = ShardReplicas.prototype.persistedBy = () => Infinity;
