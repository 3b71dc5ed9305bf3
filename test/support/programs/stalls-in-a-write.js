// Loaded into a node. A write to the key "stall" stops the process for a lease's length, once admitted.
import { LEASE_MS } from '../../../dist/engine/cluster/lease.js';
import { Failpoint, onReaching } from '../../../dist/wal/tasks/failpoints.js';

onReaching(Failpoint.RequestAdmitted, ({ bytes, keyAt, valueAt }) => {
  if (bytes.toString('utf8', keyAt, valueAt).endsWith('stall'))
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, LEASE_MS);
});
