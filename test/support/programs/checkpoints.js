// Loaded into a node. SIGUSR2 moves the logs of its active copies into their segments.
import { checkpoint } from '../../../dist/engine/api/bulk.js';
import { Failpoint, onReaching } from '../../../dist/wal/tasks/failpoints.js';

let node;
onReaching(Failpoint.NodeJoin, (joining) => void (node = joining));

process.on('SIGUSR2', async () => {
  await Promise.all(node.keepers.map(({ active }) => active && checkpoint(active.copy.bucket)));
  console.error('checkpointed');
});
