// Loaded into a node. It has a password of its own, and joins only once its rivals have looked for it.
import { setTimeout as sleep } from 'node:timers/promises';
import { Registry } from '../../../dist/engine/cluster/registry.js';

process.env.SETTLEDB_PASSWORD = `password of ${process.pid}`;
const { join } = Registry.prototype;

Registry.prototype.join = async function (...args) {
  await sleep(1500);
  return join.apply(this, args);
};
