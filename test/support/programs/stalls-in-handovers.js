// Loaded into a node. After SIGTERM, its handovers wait for longer than a lease lasts.
import { setTimeout as sleep } from 'node:timers/promises';
import { ActiveShard } from '../../../dist/engine/cluster/active-shard.js';
import { LEASE_MS } from '../../../dist/engine/cluster/lease.js';

const { handOver } = ActiveShard.prototype;

process.once('SIGTERM', () => {
  ActiveShard.prototype.handOver = async function (next) {
    console.error('a handover stalls');
    await sleep(LEASE_MS + 2000);
    return handOver.call(this, next);
  };
});
