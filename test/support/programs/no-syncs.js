// Preloaded with --import, it makes the syncs of files do nothing, on real and simulated disks.
import fs from 'node:fs';
import { Failpoint, onReaching } from '../../../dist/wal/tasks/failpoints.js';

fs.fdatasync = (_fd, callback) => setImmediate(callback);
fs.fdatasyncSync = () => {};
onReaching(Failpoint.SimulatedSync, () => true);
