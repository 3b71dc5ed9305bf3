// Preloaded with --import, it makes the syncs of files do nothing, on real and simulated disks.
import fs from 'node:fs';
import { SimulatedDisk } from '../../../dist/test/harness/machine/disk.js';

fs.fdatasync = (_fd, callback) => setImmediate(callback);
fs.fdatasyncSync = () => {};
SimulatedDisk.prototype.sync = async () => {};
