/**
 * Opening a store so that nothing in its folder changes.
 *
 * What an owner would put right on disk is done in memory: recovery, key lookups without their seqno
 * index, and the filling of indexes. What needs files has them in a scratch folder: a migration, new
 * runs, and the commit records of open prepares.
 */
import { BucketNotFoundError, InvalidArgumentError } from '../../format/errors.js';
import { isReplicaCopy } from '../../format/manifest.js';
import { FencedError, ReadOnlyError } from '../../format/storage-errors.js';
import { holdsStore, liesIn } from '../../wal/folder/folder.js';
import { lockToRead, type ReaderLock } from '../../wal/folder/reader-lock.js';
import { ScratchFolder } from '../../wal/folder/scratch-folder.js';
import { type Disk, typedError } from '../../wal/io/disk.js';
import type { ManifestCopies } from '../../wal/manifest/manifest-file.js';
import { Versions } from '../../wal/manifest/versions.js';
import { Health } from '../../wal/tasks/health.js';
import { type AnyManifestCopies, readAnyManifest } from '../migration/format-1/manifest.js';
import { migrateStore } from '../migration/migrate.js';
import { ownersRuntime, type Runtime } from '../runtime/runtime.js';
import { assembleStore } from './assemble.js';
import { readOnlyRefusal } from './role.js';
import { settingsEdit, type StoreOptions } from './store-options.js';
import type { Store } from './store.js';

const SCRATCH_NAME_BYTES: number = 12;

export async function openReadOnly(
  host: Runtime,
  folder: string,
  options: StoreOptions,
): Promise<Store> {
  if (options.replicaOf !== undefined)
    throw new InvalidArgumentError('a copy cannot be promoted or be sent writes with readOnly');
  const scratchName = host.randomBytes(SCRATCH_NAME_BYTES).toString('hex');
  const scratch = new ScratchFolder(host.disk, folder, scratchName);
  let lock: ReaderLock | undefined;
  let store: Store | undefined;
  try {
    checkHoldsStore(host.disk, folder);
    lock = await lockToRead(host.disk, host.clock, folder, scratch, options.lockTimeoutMs);
    // The owner that this one waited for may have left something else there.
    checkHoldsStore(host.disk, folder);
    const runtime = ownersRuntime(host, lock);
    const found = await readAnyManifest(runtime.disk, folder);
    const { fencedEpoch } = found.manifest.membership;
    if (fencedEpoch !== 0 && !options.readsFenced) throw new FencedError(fencedEpoch);
    checkSameSettings(folder, found, options);

    const copies = await inPresentFormat(runtime, folder, found, scratch, options);
    const { manifest, damage: manifestDamage } = copies;
    const health = new Health(options.onError);
    const versions = new Versions(undefined, folder, manifest, copies.bytes, health);
    const role = { isReplica: isReplicaCopy(manifest), isReadOnly: true };
    const opened = { runtime, lock, health, versions, role, manifestDamage, scratch };
    store = await assembleStore(opened, options);
    // Only the active copy knows that its open prepares will be committed.
    if (fencedEpoch !== 0) health.troubled(role, new FencedError(fencedEpoch));
    else if (!role.isReplica) await commitOpenPrepares(store, scratch);
    return withoutWrites(store, host.disk);
  } catch (error) {
    if (store === undefined) await lock?.release();
    // The first error is the one that explains why the open failed.
    else await store.close().catch(() => undefined);
    throw typedError(error);
  }
}

function checkHoldsStore(disk: Disk, folder: string): void {
  if (!holdsStore(disk, folder)) throw new BucketNotFoundError(`there is no store at ${folder}`);
}

function checkSameSettings(
  folder: string,
  { manifest: { settings: stored } }: ManifestCopies,
  { settings: given }: StoreOptions,
): void {
  const { settings = stored } = settingsEdit(folder, stored, given);
  for (const name of Object.keys(stored) as (keyof typeof stored)[]) {
    if (settings[name] === stored[name]) continue;
    throw new ReadOnlyError(
      `${folder} has ${name} ${stored[name]} stored, and a read-only open cannot change it to ${settings[name]}: leave the option out`,
    );
  }
}

async function inPresentFormat(
  runtime: Runtime,
  folder: string,
  { oldBytes, ...copies }: AnyManifestCopies,
  scratch: ScratchFolder,
  { onMigration }: StoreOptions,
): Promise<ManifestCopies> {
  if (oldBytes === undefined) return copies;
  await scratch.make('migrate from format 1');
  return migrateStore(runtime, folder, { ...copies, oldBytes }, onMigration, scratch.path);
}

/** Each may have been acknowledged, and the next owner will commit it, so readers must see it. */
async function commitOpenPrepares(store: Store, scratch: ScratchFolder): Promise<void> {
  const { prepares, follower, health } = store;
  if (prepares.openBytes === 0) return;
  await scratch.make('finish the durable writes that were waiting for replicas');
  await prepares.start();
  await prepares.recommitted();
  if (prepares.isRecommitting) throw scratch.explain(health.report().error!);
  await follower.flush();
}

/** The write queue refuses all that goes through it. These calls would change something before that. */
function withoutWrites(store: Store, disk: Disk): Store {
  const refuse = (): never => {
    store.checkOpen();
    throw readOnlyRefusal(store.folder);
  };
  return {
    ...store,
    transactions: { run: refuse },
    begin: async () => refuse(),
    checkpoint: async () => refuse(),
    compact: async () => refuse(),
    async backup(target, options) {
      if (!liesIn(disk, target, store.folder)) return store.backup(target, options);
      throw new ReadOnlyError(
        `${target} is in ${store.folder}, which is opened read-only: back up to another place`,
      );
    },
  };
}
