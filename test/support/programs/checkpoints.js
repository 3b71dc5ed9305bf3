// Loaded into a node. SIGUSR2 moves the logs of its active copies into their segments.
import { checkpoint } from '../../../dist/engine/api/bulk.js';
import { ClusterNode } from '../../../dist/engine/cluster/cluster-node.js';

const { start } = ClusterNode.prototype;

ClusterNode.prototype.start = function (...args) {
  process.on('SIGUSR2', async () => {
    await Promise.all(this.keepers.map(({ active }) => active && checkpoint(active.copy.bucket)));
    console.error('checkpointed');
  });
  return start.apply(this, args);
};
