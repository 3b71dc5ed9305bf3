import { checkStoreOptions } from '../api/open.js';
import type { StoreOptions } from '../store/index.js';
import { type ClusterSettings, vbucketsPerShard } from './view.js';

/** A node that has every shard uses as much memory and log as one store does. */
export function shardOptions(settings: ClusterSettings): StoreOptions {
  const whole = checkStoreOptions({ vbuckets: vbucketsPerShard(settings) });
  return {
    ...whole,
    cacheBytes: whole.cacheBytes / settings.shards,
    logBytesMax: whole.logBytesMax / settings.shards,
  };
}
