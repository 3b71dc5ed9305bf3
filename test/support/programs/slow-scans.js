// Loaded into a node. Each batch of a scan takes a while, so that a small scan lasts as a large one would.
import { setTimeout as sleep } from 'node:timers/promises';
import { Failpoint, onReaching } from '../../../dist/wal/tasks/failpoints.js';

onReaching(Failpoint.ScanBatch, () => sleep(200));
