// Loaded into a node. Each batch of a scan takes a while, so that a small scan lasts as a large one would.
import { setTimeout as sleep } from 'node:timers/promises';
import { ScanGate } from '../../../dist/engine/server/scan-gate.js';

const { during } = ScanGate.prototype;

ScanGate.prototype.during = function (read) {
  return during.call(
    this,
    read.finally(() => sleep(200)),
  );
};
