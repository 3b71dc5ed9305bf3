/** Opening a store: claim the folder, read or create the manifest, and replay the log. */
import { isDeepStrictEqual } from 'node:util';
import { BucketNotFoundError, InvalidArgumentError } from '../../format/errors.js';
import { VBUCKETS_MAX } from '../../format/limits.js';
import { type Manifest, ownMembership, type Settings } from '../../format/manifest.js';
import {
  DiskFullError,
  FencedError,
  NotActiveError,
  ReplicationError,
} from '../../format/storage-errors.js';
import { emptySummary } from '../../format/summary.js';
import { loadSnappy } from '../../format/value.js';
import { FIRST_SEGMENT_ID } from '../../wal/checkpoint.js';
import { typedError } from '../../wal/disk.js';
import { holdsStore, makeFolder, strayFiles } from '../../wal/folder.js';
import { type FolderLock, lockFolder } from '../../wal/folder-lock.js';
import { type ManifestCopies, ManifestFile, readManifest } from '../../wal/manifest-file.js';
import { initialCatalog } from './catalog.js';
import { branchHistory, emptyFailoverLog } from './failover-log.js';
import { Health } from './health.js';
import { replayInto } from './replay.js';
import { ownersRuntime, type Runtime } from './runtime.js';
import { Store, type StoreLimits } from './store.js';
import { StoreState } from './store-state.js';
import { DurabilityLevel } from './durability-level.js';

const DEFAULT_SETTINGS: Settings = {
  vbuckets: VBUCKETS_MAX,
  maxExpiry: 0,
  purgeInterval: 3 * 86_400,
  durabilityLevel: DurabilityLevel.None,
};

export interface StoreOptions extends StoreLimits {
  create: boolean;
  lockTimeoutMs: number;
  /** Of the files that it creates, if the caller chose one. */
  mode?: number;
  /** Only those that the caller gave. */
  settings: Partial<Settings>;
  onError: ((error: Error) => void) | undefined;
  /** Opens the store as a replica, whatever it was before. A new one gets this id. */
  replicaOf?: string;
  /** Whether a copy that has been fenced may still be read. */
  readsFenced?: boolean;
  /**
   * An active copy's vBuckets behave as replicas until `reclaimLostWrites` has ended. Until then
   * not even an expiry may take a seqno, which a replica may have a lost write under.
   */
  awaitsReclaim?: boolean;
}

const FIRST_EPOCH: number = 1;

export async function openStore(
  host: Runtime,
  folder: string,
  options: StoreOptions,
): Promise<Store> {
  const { mode, lockTimeoutMs: timeoutMs } = options;
  // Better refused now than at the first large value.
  loadSnappy();
  let lock: FolderLock | undefined;
  let store: Store | undefined;
  try {
    if (!holdsStore(host.disk, folder)) {
      if (!options.create) throw new BucketNotFoundError(`there is no store at ${folder}`);
      await makeFolder(host.disk, folder, mode);
    }
    lock = await lockFolder(host.disk, host.clock, folder, { timeoutMs, mode });
    const runtime = ownersRuntime(host, lock);
    const { disk } = runtime;
    // Another process may have created the store while this one waited for the lock.
    const copies = holdsStore(disk, folder)
      ? await readOrFinishManifest(runtime, folder)
      : await createManifest(runtime, folder, options);
    const { manifest } = copies;
    const hasNewRole = takeRole(folder, manifest, options.replicaOf);
    const { fencedEpoch } = manifest.membership;
    const isFenced = fencedEpoch !== 0 && options.replicaOf === undefined;
    if (isFenced && !options.readsFenced) throw new FencedError(fencedEpoch);
    const settings = updatedSettings(folder, manifest.settings, options.settings);
    const hasNewSettings = !isDeepStrictEqual(settings, manifest.settings);
    manifest.settings = settings;

    const health = new Health(options.onError);
    const state = new StoreState(
      runtime,
      folder,
      lock,
      new ManifestFile(disk, folder, manifest, copies.bytes),
      health,
      options.cacheBytes,
    );
    if (options.awaitsReclaim) for (const vbucket of state.vbuckets) vbucket.isReplica = true;
    const { end, tornBytes, damage } = await replayInto(state);
    const recovery = {
      closedCleanly: manifest.closed,
      replayedRecords: end.lastCommit - manifest.checkpointedCommit,
      tornBytes,
      damage: [...copies.damage, ...damage],
    };
    for (const error of recovery.damage) health.notify(error);

    const needsRepair =
      !manifest.closed || !copies.inStep || strayFiles(disk, folder, manifest).length > 0;
    store = new Store(state, end, recovery, options);
    if (needsRepair || hasNewSettings || hasNewRole) await beginUnlessFull(store);
    if (isFenced) store.path.fail(new FencedError(fencedEpoch));
    return store;
  } catch (error) {
    if (store === undefined) lock?.release();
    // The first error is the one that explains why the open failed.
    else await store.close().catch(() => undefined);
    throw typedError(error);
  }
}

/** On a full disk the store opens for reading, and the first write that finds room repairs it. */
async function beginUnlessFull(store: Store): Promise<void> {
  try {
    await store.path.begin();
  } catch (error) {
    if (!(error instanceof DiskFullError)) throw error;
  }
}

function takeRole(folder: string, manifest: Manifest, replicaOf: string | undefined): boolean {
  const { storeId, failoverLogs } = manifest;
  if (replicaOf === undefined) {
    if (failoverLogs.some(({ isReplica }) => !isReplica)) return false;
    throw new NotActiveError(`${folder} is a replica: promote it to make it the active copy`);
  }
  if (replicaOf !== storeId) throw new ReplicationError(`${folder} holds another store`);
  const wasActive = failoverLogs.some(({ isReplica }) => !isReplica);
  for (const log of failoverLogs) log.isReplica = true;
  return wasActive;
}

function updatedSettings(folder: string, stored: Settings, given: Partial<Settings>): Settings {
  if (given.vbuckets !== undefined && given.vbuckets !== stored.vbuckets) {
    throw new InvalidArgumentError(
      `${folder} was created with ${stored.vbuckets} vBuckets, and cannot be opened with ${given.vbuckets}`,
    );
  }
  return { ...stored, ...given };
}

/** Both copies must exist before either lists a log, or a crash could pass for a lost copy. */
async function readOrFinishManifest({ disk }: Runtime, folder: string): Promise<ManifestCopies> {
  const copies = await readManifest(disk, folder);
  if (copies.inStep || copies.manifest.logs.length > 0) return copies;
  await new ManifestFile(disk, folder, copies.manifest, copies.bytes).commit();
  return { ...copies, inStep: true };
}

async function createManifest(
  runtime: Runtime,
  folder: string,
  { settings: given, replicaOf }: StoreOptions,
): Promise<ManifestCopies> {
  const epoch = replicaOf === undefined ? FIRST_EPOCH : 0;
  const settings = { ...DEFAULT_SETTINGS, ...given };
  const perVBucket = { length: settings.vbuckets };
  const manifest: Manifest = {
    storeId: replicaOf ?? runtime.randomBytes(8).toString('hex'),
    sequence: 0,
    requiredFeatures: 0,
    settings,
    catalog: initialCatalog(),
    closed: true,
    casCeiling: { casSeconds: 0, casNanos: 0 },
    checkpointedCommit: 0,
    durableCommit: 0,
    logs: [],
    nextGeneration: 1,
    segments: Array.from(perVBucket, () => ({
      id: 0,
      length: 0,
      indexLength: 0,
      summary: emptySummary(),
      purgeSeqno: 0,
      compactedSeqno: 0,
      purgeCommit: 0,
      needsRecount: false,
    })),
    tallies: [],
    branches: [],
    membership: ownMembership(epoch, 1),
    segmentIdCeiling: FIRST_SEGMENT_ID,
    failoverLogs: Array.from(perVBucket, emptyFailoverLog),
  };
  branchHistory(runtime, manifest.failoverLogs, epoch, () => 0);
  for (const log of manifest.failoverLogs) log.isReplica = replicaOf !== undefined;
  // The manifest comes before any data file, so data files without one always mean damage.
  const file = new ManifestFile(runtime.disk, folder, manifest, 0);
  await file.commit();
  return { manifest, bytes: file.bytes, inStep: true, damage: [] };
}
