// Loaded into a node. Until the Unix millisecond in the URL's query, each step of a move or a
// promotion may be the node's last, or go without etcd's answer, or reach etcd only after that.
import { setTimeout as sleep } from 'node:timers/promises';
import { EtcdError } from '../../../dist/engine/cluster/errors.js';
import { Failpoint, onReaching } from '../../../dist/wal/tasks/failpoints.js';

const calmFrom = Number(new URL(import.meta.url).search.slice(1));
const strikes = (chance) => Date.now() < calmFrom && Math.random() < chance;
const mayDie = () => strikes(0.008) && process.kill(process.pid, 'SIGKILL');

onReaching(Failpoint.EtcdTransaction, async ({ puts, send }) => {
  if (!puts[0].key.startsWith('shards/')) return send();
  mayDie();
  if (strikes(0.1)) {
    sleep(Math.random() * 400)
      .then(send)
      .catch(() => undefined);
    throw new EtcdError('the answer was withheld');
  }
  const outcome = await send();
  mayDie();
  return outcome;
});
