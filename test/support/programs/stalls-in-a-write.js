// Loaded into a node. A write to the key "stall" stops the process for a lease's length, once admitted.
import { Collection } from '../../../dist/engine/api/collection.js';
import { LEASE_MS } from '../../../dist/engine/cluster/lease.js';

const { upsert } = Collection.prototype;

Collection.prototype.upsert = async function (key, ...rest) {
  const result = await upsert.call(this, key, ...rest);
  if (key === 'stall') Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, LEASE_MS);
  return result;
};
