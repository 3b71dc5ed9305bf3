/** A node's store options. Its budgets are for all of its shards, and its settings are the cluster's. */
import { InvalidArgumentError } from '../../format/errors.js';
import { checkStoreOptions, type OpenOptions } from '../api/open.js';
import { DurabilityLevel, type StoreOptions } from '../store/index.js';
import { type ClusterSettings, type StoreSettings, vbucketsPerShard } from './view.js';

/** So that each shard's share is one that a store can work with. */
const LOG_BYTES_MIN: number = 1024 * 1024;

export function checkNodeStoreOptions({ vbuckets, maxLogBytes = Infinity }: OpenOptions): void {
  if (vbuckets !== undefined)
    throw new InvalidArgumentError('--vbuckets is for one server: a cluster always has 1024');
  if (maxLogBytes < LOG_BYTES_MIN)
    throw new InvalidArgumentError('--max-log-bytes must be at least 1MiB in a cluster');
}

/** Only those that were given. */
export function storeSettingsIn(given: OpenOptions): StoreSettings {
  const { settings } = checkStoreOptions(given);
  // After a power cut a replica may take over, so a sync on the active copy alone promises nothing.
  if (settings.durabilityLevel === DurabilityLevel.MajorityAndPersistOnMaster)
    settings.durabilityLevel = DurabilityLevel.PersistToMajority;
  return settings;
}

/** A node that has every shard uses as much memory, log and disk time as one store does. */
export function shardOptions(settings: ClusterSettings, given: OpenOptions = {}): StoreOptions {
  const whole = checkStoreOptions(given);
  const shareOf = (amount: number): number => Math.floor(amount / settings.shards);
  return {
    ...whole,

    settings: { ...settings.store, vbuckets: vbucketsPerShard(settings) },
    cacheBytes: shareOf(whole.cacheBytes),
    logBytesMax: shareOf(whole.logBytesMax),
    compactionBytesPerSecond: shareOf(whole.compactionBytesPerSecond),
    scrubBytesPerSecond: shareOf(whole.scrubBytesPerSecond),
  };
}
