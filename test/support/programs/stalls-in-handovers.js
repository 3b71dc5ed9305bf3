// Loaded into a node. After SIGTERM, its handovers wait for as many milliseconds as the URL's query gives.
import { setTimeout as sleep } from 'node:timers/promises';
import { Failpoint, onReaching } from '../../../dist/wal/tasks/failpoints.js';

process.once('SIGTERM', () => {
  onReaching(Failpoint.ShardHandOver, () => {
    console.error('a handover stalls');
    return sleep(Number(new URL(import.meta.url).search.slice(1)));
  });
});
