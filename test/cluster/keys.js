// A key in each shard.
import couchbase from 'couchbase';
import * as assert from 'uvu/assert';
import { keyIn, SHARDS } from '../support/cluster.js';

export const KEYS = SHARDS.map((shard) => keyIn(shard, 'key'));
export const DURABLY = { durabilityLevel: couchbase.DurabilityLevel.Majority };

export const writeAll = (docs, value, options) =>
  Promise.all(KEYS.map((key) => docs.upsert(key, value, options)));

export async function assertAll(docs, value) {
  const found = await Promise.all(KEYS.map(async (key) => (await docs.get(key)).content));
  assert.equal(
    found,
    KEYS.map(() => value),
  );
}
