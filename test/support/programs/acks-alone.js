// Loaded into a node. A planted bug: durable writes do not wait for replicas.
import { Failpoint, onReaching } from '../../../dist/wal/tasks/failpoints.js';

onReaching(Failpoint.ReplicaProgress, () => Infinity);
