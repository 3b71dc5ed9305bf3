/** Opening a store: claim the folder, read or create the manifest, and replay the log. */
import { BucketNotFoundError } from '../../format/errors.js';
import { VBUCKETS_MAX } from '../../format/limits.js';
import {
  emptySegment,
  isReplicaCopy,
  type Manifest,
  ownMembership,
  type Settings,
  withRole,
} from '../../format/manifest.js';
import {
  DiskFullError,
  FencedError,
  NotActiveError,
  ReplicationError,
} from '../../format/storage-errors.js';
import { loadSnappy } from '../../format/value.js';
import { holdsStore, makeFolder, strayFiles } from '../../wal/folder/folder.js';
import { type FolderLock, lockFolder } from '../../wal/folder/folder-lock.js';
import { FIRST_SEGMENT_ID } from '../../wal/folder/store-files.js';
import { typedError } from '../../wal/io/disk.js';
import { isUnconfined } from '../../wal/log-reader.js';
import { type ManifestCopies, writeManifest } from '../../wal/manifest/manifest-file.js';
import type { VersionEdit } from '../../wal/manifest/version.js';
import { Versions } from '../../wal/manifest/versions.js';
import { Health } from '../../wal/tasks/health.js';
import { type AnyManifestCopies, readAnyManifest } from '../migration/format-1/manifest.js';
import { migrateStore } from '../migration/migrate.js';
import { ownersRuntime, type Runtime } from '../runtime/runtime.js';
import { assembleStore, type StoreLimits } from './assemble.js';
import { initialCatalog } from './catalog/catalog.js';
import { branched, emptyFailoverLog } from './history/failover-log.js';
import { openReadOnly } from './open-read-only.js';
import { settingsEdit, type StoreOptions } from './store-options.js';
import type { Store } from './store.js';
import { DurabilityLevel } from './write/durability-level.js';

const MIB: number = 1024 * 1024;

export const DEFAULT_LIMITS: StoreLimits = {
  cacheBytes: 128 * MIB,
  logBytesMax: 256 * MIB,
  compactionThreshold: 0.3,
  compactionBytesPerSecond: Infinity,
  scrubBytesPerSecond: 4 * MIB,
};

const DEFAULT_SETTINGS: Settings = {
  vbuckets: VBUCKETS_MAX,
  maxExpiry: 0,
  purgeInterval: 3 * 86_400,
  durabilityLevel: DurabilityLevel.None,
};

const FIRST_EPOCH: number = 1;

export async function openStore(
  host: Runtime,
  folder: string,
  options: StoreOptions,
): Promise<Store> {
  const { mode, lockTimeoutMs: timeoutMs } = options;
  // Better refused now than at the first large value.
  loadSnappy();
  if (options.readOnly) return openReadOnly(host, folder, options);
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
    const found: AnyManifestCopies = holdsStore(disk, folder)
      ? await readOrFinishManifest(runtime, folder)
      : await createManifest(runtime, folder, options);
    // A fenced copy that has been made a replica is refused as a replica, so the role comes first.
    const newRole = roleEdit(folder, found.manifest, options.replicaOf);
    const { fencedEpoch } = found.manifest.membership;
    const isFenced = fencedEpoch !== 0 && options.replicaOf === undefined;
    if (isFenced && !options.readsFenced) throw new FencedError(fencedEpoch);
    const edit = { ...newRole, ...settingsEdit(folder, found.manifest.settings, options.settings) };

    // Only now, so that an open which is refused leaves a store of format 1 as it is.
    const copies = await inPresentFormat(runtime, folder, found, options);
    const { manifest } = copies;
    const health = new Health(options.onError);
    const versions = new Versions(disk, folder, manifest, copies.bytes, health);
    versions.stage(edit);
    const needsRepair =
      !manifest.closed || !copies.inStep || strayFiles(disk, folder, manifest).length > 0;

    const isReplica = options.replicaOf !== undefined || options.awaitsReclaim === true;
    const role = { isReplica, isReadOnly: false };
    const manifestDamage = copies.damage;
    store = await assembleStore({ runtime, lock, health, versions, role, manifestDamage }, options);
    const hasLostFile = store.health.damage.some(isUnconfined);
    if (needsRepair || hasLostFile || Object.keys(edit).length > 0) await beginUnlessFull(store);
    if (isFenced) health.fail(new FencedError(fencedEpoch));
    return store;
  } catch (error) {
    if (store === undefined) lock?.release();
    // The first error is the one that explains why the open failed.
    else await store.close().catch(() => undefined);
    throw typedError(error);
  }
}

async function inPresentFormat(
  runtime: Runtime,
  folder: string,
  { oldBytes, ...copies }: AnyManifestCopies,
  { onMigration }: StoreOptions,
): Promise<ManifestCopies> {
  if (oldBytes === undefined) return copies;
  return migrateStore(runtime, folder, { ...copies, oldBytes }, onMigration);
}

/** On a full disk the store opens for reading, and the first write that finds room repairs it. */
async function beginUnlessFull(store: Store): Promise<void> {
  try {
    await store.begin();
  } catch (error) {
    if (!(error instanceof DiskFullError)) throw error;
  }
}

function roleEdit(folder: string, manifest: Manifest, replicaOf: string | undefined): VersionEdit {
  if (replicaOf === undefined) {
    if (!isReplicaCopy(manifest)) return {};
    throw new NotActiveError(`${folder} is a replica: promote it to make it the active copy`);
  }
  if (replicaOf !== manifest.storeId) throw new ReplicationError(`${folder} holds another store`);
  return isReplicaCopy(manifest)
    ? {}
    : { failoverLogs: withRole(manifest.failoverLogs, 'replica') };
}

/** Both copies must exist before either lists a log, or a crash could pass for a lost copy. */
async function readOrFinishManifest({ disk }: Runtime, folder: string): Promise<AnyManifestCopies> {
  const copies = await readAnyManifest(disk, folder);
  if (copies.inStep || copies.oldBytes !== undefined || copies.manifest.logs.length > 0)
    return copies;
  await writeManifest(disk, folder, copies.manifest);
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
  const logs = branched(runtime, Array.from(perVBucket, emptyFailoverLog), epoch, () => 0);
  const manifest: Manifest = {
    storeId: replicaOf ?? runtime.randomBytes(8).toString('hex'),
    sequence: 1,
    requiredFeatures: 0,
    settings,
    catalog: initialCatalog(),
    closed: true,
    casCeiling: { casSeconds: 0, casNanos: 0 },
    checkpointedCommit: 0,
    durableCommit: 0,
    logs: [],
    nextGeneration: 1,
    segments: Array.from(perVBucket, emptySegment),
    tallies: [],
    branches: [],
    membership: ownMembership(epoch, 1),
    hashSeed: runtime.randomBytes(4).readInt32LE(),
    runs: [],
    needsOrder: false,
    filledIndexes: [],
    valueFiles: [],
    codebooks: [],
    codebookCeiling: 0,
    fileIdCeiling: FIRST_SEGMENT_ID,
    failoverLogs: withRole(logs, replicaOf === undefined ? 'active' : 'replica'),
  };
  // The manifest comes before any data file, so data files without one always mean damage.
  const bytes = await writeManifest(runtime.disk, folder, manifest);
  return { manifest, bytes, inStep: true, damage: [] };
}
