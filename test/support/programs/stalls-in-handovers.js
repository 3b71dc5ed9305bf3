// Loaded into a node. After SIGTERM, its handovers wait for as many milliseconds as the URL's query gives.
import { setTimeout as sleep } from 'node:timers/promises';
import { ActiveShard } from '../../../dist/engine/cluster/active-shard.js';

const { handOver } = ActiveShard.prototype;

process.once('SIGTERM', () => {
  ActiveShard.prototype.handOver = async function (next) {
    console.error('a handover stalls');
    await sleep(Number(new URL(import.meta.url).search.slice(1)));
    return handOver.call(this, next);
  };
});
