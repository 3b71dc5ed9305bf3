// Loaded into a node. It has a password of its own, and joins only once its rivals have looked for it.
import { setTimeout as sleep } from 'node:timers/promises';
import { Failpoint, onReaching } from '../../../dist/wal/tasks/failpoints.js';

process.env.SETTLEDB_PASSWORD = `password of ${process.pid}`;
onReaching(Failpoint.NodeJoin, () => sleep(1500));
