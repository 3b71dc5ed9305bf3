import { constants } from 'node:buffer';
import { MAX_EXPIRY_SECONDS_MAX, VBUCKETS_MAX } from '../../format/limits.js';
import type { Settings } from '../../format/manifest.js';
import { FencedError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/io/disk.js';
import { Peer } from '../replication/peer.js';
import { promoteStore } from '../replication/promotion.js';
import { reclaimLostWrites } from '../replication/reclaim.js';
import { ReplicaSet } from '../replication/replica-set.js';
import type { Network } from '../replication/wire.js';
import {
  DEFAULT_LIMITS,
  DurabilityLevel,
  initialCatalog,
  openStore,
  type Store,
  type StoreOptions,
} from '../store/index.js';
import type { CompactionLimits } from '../../compaction/compactor.js';
import type { MigrationProgress } from '../migration/migrate.js';
import type { Runtime } from '../runtime/runtime.js';
import {
  checkBoolean,
  checkCallback,
  checkCollectionPath,
  checkDurabilityLevel,
  checkFolder,
  checkInteger,
  checkMilliseconds,
  checkMode,
  checkOptions,
  invalid,
} from './arguments.js';
import { Bucket } from './bucket.js';
import { BucketContext } from './bucket-context.js';
import { type OptionsCheck, optionsCheck } from './option-names.js';
import { checkReplicas, type ReplicaOptions } from './replica-options.js';
import { type CollectionPaths, ensureCollections } from './calls/catalog.js';
import { Route } from './route.js';

export interface OpenOptions extends ReplicaOptions {
  /** Whether to create the store if there is none. Default true. */
  create?: boolean;
  /**
   * If the folder has an owner, attaches to that, and takes over when it goes. Default false.
   * `collections` and the stored settings take effect on attaching, and reach a replica when it next
   * connects. `waitIfBusy` is each bucket's own. `onError` also hears if a takeover fails.
   */
  shared?: boolean;
  /** Changes no byte in the folder, and attaches if it has an owner. Writes reject with ReadOnlyError. Default false. */
  readOnly?: boolean;
  /** Created if missing: `'scope.collection'`, or `'collection'` in the default scope. */
  collections?: readonly string[];
  /** Stands for the `durabilityLevel` PersistToMajority, or with false for None. Stored. */
  durable?: boolean;
  /** The least durability that any write gets. Stored. Default None. */
  durabilityLevel?: DurabilityLevel;
  /** 1 to 1024, fixed when the store is created. Default 1024. */
  vbuckets?: number;
  /** The longest life of a document, in seconds, or 0 for no limit. Stored. Default 0. */
  maxExpiry?: number;
  /** How long tombstones are kept, in seconds. Stored. Default 3 days. */
  purgeInterval?: number;
  /** The most that the cache of records may take. Default 128 MiB. */
  cacheBytes?: number;
  /** The log's size at which writers wait. A checkpoint starts at a quarter. Default 256 MiB. */
  maxLogBytes?: number;
  /** The share of garbage at which a vBucket is compacted, above 0. 1 is never. Default 0.3. */
  compactionThreshold?: number;
  /** The most that compaction copies. If that is too little, writers are slowed. Default no limit. */
  compactionBytesPerSecond?: number;
  /** How fast the files are read in the background, to find damage. 0 is never. Default 4 MiB. */
  scrubBytesPerSecond?: number;
  /** Whether a write to a busy key queues rather than fails. Default false. */
  waitIfBusy?: boolean;
  /** Milliseconds to wait for a folder that is in use. Default 0, or 10,000 with `shared` or `readOnly`. */
  lockTimeout?: number;
  /** The permissions of the files that it creates. Default those of the store, or 0o600 for a new one. */
  mode?: number;
  /** Opens a copy that a promotion has replaced, for reading what it had. Default false. */
  readFenced?: boolean;
  /** Hears of failures in the background and of damage found at open. */
  onError?: (error: Error) => void;
  /** Hears how far the migration of a store of format 1 has come. If it throws, so does the open. */
  onMigration?: (progress: MigrationProgress) => void;
}

export interface PromoteOptions extends OpenOptions {
  /** Goes ahead with too few copies to be sure of every acknowledged write. Default false. */
  force?: boolean;
}

const OPTION_NAMES: Record<keyof OpenOptions, true> = {
  create: true,
  shared: true,
  readOnly: true,
  collections: true,
  durable: true,
  durabilityLevel: true,
  vbuckets: true,
  maxExpiry: true,
  purgeInterval: true,
  cacheBytes: true,
  maxLogBytes: true,
  compactionThreshold: true,
  compactionBytesPerSecond: true,
  scrubBytesPerSecond: true,
  waitIfBusy: true,
  lockTimeout: true,
  mode: true,
  replicas: true,
  replicaSecret: true,
  replicaTls: true,
  readFenced: true,
  onError: true,
  onMigration: true,
};
const checkOpenOptions: OptionsCheck = optionsCheck('open', OPTION_NAMES);

const MIB: number = 1024 * 1024;
/** A replica in a folder is seldom read. */
const REPLICA_CACHE_BYTES: number = MIB;
const COMPACTION_RATE_MIN: number = 1024;
const SCRUB_RATE_MIN: number = 64 * 1024;
const LOG_BYTES_MIN: number = 8 * 1024;
/** Recovery holds the whole log in memory. */
const LOG_BYTES_MAX: number = 2048 * MIB;

/** @internal Nobody can attach to the bucket that it gives. */
export async function openOn(
  runtime: Runtime,
  folder: string | URL,
  options?: OpenOptions,
  network?: Network,
): Promise<Bucket> {
  return new Bucket(Route.to(await ownStore(runtime, planOpen(folder, options), network)));
}

/** @internal Throws FolderInUseError if the folder has another owner. */
export async function ownStore(
  runtime: Runtime,
  plan: OpenPlan,
  network?: Network,
): Promise<BucketContext> {
  if (plan.storeOptions.readOnly) {
    const reading = await openStore(runtime, plan.path, plan.storeOptions);
    return new BucketContext(reading, new ReplicaSet(reading, undefined), false);
  }
  const peers = await peersOf(runtime, plan, network);
  const awaitsReclaim = peers.length > 0;
  const store = await openStore(runtime, plan.path, { ...plan.storeOptions, awaitsReclaim });
  const replicaSet = new ReplicaSet(store, plan.replicas === undefined ? undefined : peers);
  try {
    // A fenced copy that is opened to be read stays as it is, and talks to no other.
    if (store.follower.version.membership.fencedEpoch === 0) {
      if (awaitsReclaim) await reclaimLostWrites(store, peers);
      await startAsActive(store, replicaSet, plan);
    }
  } catch (error) {
    // The first error is the one that explains why the open failed.
    await store.close().catch(() => undefined);
    await Promise.allSettled(peers.map((peer) => peer.close()));
    if (!(error instanceof FencedError && plan.storeOptions.readsFenced)) throw typedError(error);
    // The fence has only just been found, and a full disk may have kept it from being stored.
    const reading = await openStore(runtime, plan.path, plan.storeOptions);
    reading.health.fail(error);
    return new BucketContext(reading, new ReplicaSet(reading, undefined), false);
  }
  return new BucketContext(store, replicaSet, plan.waitIfBusy);
}

async function startAsActive(store: Store, replicaSet: ReplicaSet, plan: OpenPlan): Promise<void> {
  await replicaSet.start();
  // It throws if a replica has answered with a fence.
  store.checkOpen();
  // A folder that holds something else is a mistake in the call, which no retry will mend.
  const misplaced = replicaSet.links.find(
    ({ peer, state }) => peer.isFolder && state === 'refused',
  );
  if (misplaced !== undefined) throw misplaced.error;
  await replicaSet.remember();
  // It waits for no replica: a durable write to a new collection takes the collection with it.
  await store.changeCatalog((draft) => ensureCollections(draft, plan.collections));
}

/** @internal */
export async function promoteOn(
  runtime: Runtime,
  folder: string | URL,
  given?: PromoteOptions,
  network?: Network,
): Promise<Bucket> {
  const { force, ...options } = checkOptions(given);
  const terms = { force: checkBoolean('force', force, false) };
  const plan = planOpen(folder, options);
  if (plan.storeOptions.readOnly) throw invalid('readOnly', 'false for a promotion', true);
  await promoteStore(
    runtime,
    plan.path,
    plan.storeOptions,
    await peersOf(runtime, plan, network),
    terms,
  );
  return new Bucket(Route.to(await ownStore(runtime, plan, network)));
}

/** @internal */
export interface OpenPlan {
  path: string;
  storeOptions: StoreOptions;
  /** Undefined if the caller named none, which is not the same as an empty list. */
  replicas: ReturnType<typeof checkReplicas> | undefined;
  isShared: boolean;
  waitIfBusy: boolean;
  collections: CollectionPaths;
}

/** @internal Checks every argument, and touches nothing. */
export function planOpen(folder: string | URL, options: OpenOptions | undefined): OpenPlan {
  const given = checkOptions(options);
  const storeOptions = checkStoreOptions(given);
  const isShared = checkBoolean('shared', given.shared, false);
  const waitIfBusy = checkBoolean('waitIfBusy', given.waitIfBusy, false);
  const collections = checkCollections(given.collections ?? []);
  const path = checkFolder(folder);
  const specs = checkReplicas(path, given);
  if (storeOptions.readOnly && specs.length > 0)
    throw invalid(
      'replicas',
      'left out with readOnly, which talks to no other copy',
      given.replicas,
    );
  const replicas = given.replicas === undefined ? undefined : specs;
  return { path, storeOptions, replicas, isShared, waitIfBusy, collections };
}

async function peersOf(
  runtime: Runtime,
  { storeOptions, replicas = [] }: OpenPlan,
  network: Network | undefined,
): Promise<Peer[]> {
  // Node's TLS takes longer to load than a small store does to open.
  const isRemote = replicas.some((spec) => 'endpoint' in spec);
  const wires =
    network ?? (isRemote ? (await import('../replication/tcp.js')).tcpNetwork : undefined);
  const replicaOptions = {
    ...storeOptions,
    cacheBytes: Math.min(storeOptions.cacheBytes, REPLICA_CACHE_BYTES),
  };
  return replicas.map((spec) => new Peer(runtime, wires!, spec, replicaOptions));
}

/** @internal */
export function checkStoreOptions(given: OpenOptions): StoreOptions {
  checkOpenOptions(given);
  const {
    onError,
    cacheBytes = DEFAULT_LIMITS.cacheBytes,
    maxLogBytes = DEFAULT_LIMITS.logBytesMax,
  } = given;
  return {
    create: checkBoolean('create', given.create, true),
    readOnly: checkBoolean('readOnly', given.readOnly, false),
    lockTimeoutMs: checkMilliseconds('lockTimeout', given.lockTimeout ?? 0),
    mode: checkMode(given.mode),
    readsFenced: checkBoolean('readFenced', given.readFenced, false),
    cacheBytes: checkInteger(
      'cacheBytes',
      cacheBytes,
      0,
      Math.min(constants.MAX_LENGTH, 4096 * MIB),
    ),
    logBytesMax: checkInteger('maxLogBytes', maxLogBytes, LOG_BYTES_MIN, LOG_BYTES_MAX),
    ...checkCompactionLimits(given),
    scrubBytesPerSecond: checkScrubRate(given),
    settings: checkSettings(given),
    onError: checkCallback('onError', onError),
    onMigration: checkCallback('onMigration', given.onMigration),
  };
}

function checkCompactionLimits({
  compactionThreshold: share = DEFAULT_LIMITS.compactionThreshold,
  compactionBytesPerSecond: rate = DEFAULT_LIMITS.compactionBytesPerSecond,
}: OpenOptions): CompactionLimits {
  if (typeof share !== 'number' || !(share > 0 && share <= 1)) {
    throw invalid('compactionThreshold', 'a share above 0 and up to 1, such as 0.3', share);
  }
  if (typeof rate !== 'number' || !(rate >= COMPACTION_RATE_MIN)) {
    throw invalid('compactionBytesPerSecond', `at least ${COMPACTION_RATE_MIN}`, rate);
  }
  return { compactionThreshold: share, compactionBytesPerSecond: rate };
}

function checkScrubRate({
  scrubBytesPerSecond: rate = DEFAULT_LIMITS.scrubBytesPerSecond,
}: OpenOptions): number {
  if (rate === 0 || (Number.isFinite(rate) && rate >= SCRUB_RATE_MIN)) return rate;
  throw invalid('scrubBytesPerSecond', `0, or a finite number of at least ${SCRUB_RATE_MIN}`, rate);
}

function checkSettings({
  vbuckets,
  maxExpiry,
  purgeInterval,
  durable,
  durabilityLevel,
}: OpenOptions): Partial<Settings> {
  const settings: Partial<Settings> = {};
  if (vbuckets !== undefined)
    settings.vbuckets = checkInteger('vbuckets', vbuckets, 1, VBUCKETS_MAX);
  if (maxExpiry !== undefined)
    settings.maxExpiry = checkInteger('maxExpiry', maxExpiry, 0, MAX_EXPIRY_SECONDS_MAX);
  if (purgeInterval !== undefined) {
    settings.purgeInterval = checkInteger(
      'purgeInterval',
      purgeInterval,
      0,
      MAX_EXPIRY_SECONDS_MAX,
    );
  }
  if (durabilityLevel !== undefined)
    settings.durabilityLevel = checkDurabilityLevel(durabilityLevel);
  if (checkBoolean('durable', durable, false))
    settings.durabilityLevel = DurabilityLevel.PersistToMajority;
  else if (durable === false) settings.durabilityLevel ??= DurabilityLevel.None;
  return settings;
}

function checkCollections(paths: readonly string[]): CollectionPaths {
  if (!Array.isArray(paths)) throw invalid('collections', 'an array of names', paths);
  const names = paths.map((path: string) => checkCollectionPath('each of collections', path));
  ensureCollections(initialCatalog(), names);
  return names;
}
