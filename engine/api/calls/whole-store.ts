/** The calls that concern a whole store. */
import type { Catalog, Settings } from '../../../format/manifest.js';
import type { Xattrs } from '../../../format/value.js';
import type { ProgressOptions } from '../../../wal/tasks/cancellation.js';
import type { ReplicaStats } from '../../replication/link.js';
import {
  type CompactResult,
  type DurabilityLevel,
  FoundRecord,
  LiveCatalog,
  type PinnedFiles,
  type Snapshot,
  type StoreStats,
} from '../../store/index.js';
import { withoutStaging } from '../../subdoc/staging.js';
import type { BucketContext } from '../bucket-context.js';
import { Deferral, type Undecoded } from '../deferral.js';
import { Kept } from './call.js';

export interface BucketStats extends StoreStats {
  settings: StoreSettings;
  replicas: ReplicaStats[];
  sharing: SharingStats;
}

/** The options of `open` that are stored, as they are in force. */
export interface StoreSettings {
  vbuckets: number;
  durabilityLevel: DurabilityLevel;
  maxExpiry: number;
  purgeInterval: number;
}

export interface SharingStats {
  /** Whether this bucket has the store open itself. */
  isOwner: boolean;
  ownerPid: number;
  /** The buckets that are attached to the owner. */
  attached: number;
}

/** A store at one instant. */
export interface Contents {
  settings: Settings;
  catalog: Catalog;
  documents: Kept<ReturnType<Snapshot['iterate']> & { snapshot: Snapshot }>;
}

export interface ContentsRow {
  collectionId: number;
  key: string;
  content: Undecoded;
  xattrs: Xattrs;
  /** Unix seconds, or 0 for never. */
  expiry: number;
}

const CONTENTS_ROWS_MAX: number = 1024;

export async function persisted({ store }: BucketContext): Promise<void> {
  store.checkOpen();
  await store.finishBeforeClose(store.persisted());
}

export function stats(
  { store, replicaSet, guests }: BucketContext,
  vbuckets: boolean,
): BucketStats {
  return {
    ...store.stats({ vbuckets }),
    settings: { ...store.settings() },
    replicas: replicaSet.links.map((link) => link.stats()),
    sharing: { isOwner: true, ownerPid: process.pid, attached: guests?.count ?? 0 },
  };
}

export function settings({ store }: BucketContext): Settings {
  return store.settings();
}

export function compact(
  { store }: BucketContext,
  signal: AbortSignal | undefined,
  onProgress: ProgressOptions['onProgress'],
): Promise<CompactResult> {
  return store.compact({ signal, onProgress });
}

/** Moves everything in the log into the segments. */
export async function checkpoint({ store }: BucketContext): Promise<void> {
  store.checkOpen();
  await store.finishBeforeClose(store.checkpoint());
}

export async function pinFiles({
  store,
}: BucketContext): Promise<{ files: PinnedFiles; pin: Kept }> {
  const pin = await store.pinFiles();
  return { files: pin.files, pin: new Kept('pin', pin, () => pin.release()) };
}

/** Without `only`, the documents are those of every collection. */
export function openContents(
  { store }: BucketContext,
  only: { scope: string; name: string } | undefined,
): Contents {
  const snapshot = store.snapshot();
  const { catalog } = snapshot;
  const collections = new LiveCatalog(catalog)
    .all()
    .filter(
      ({ scope, name }) => only === undefined || (scope === only.scope && name === only.name),
    );
  const walk = Object.assign(snapshot.iterate(collections), { snapshot });
  return {
    settings: store.settings(),
    catalog,
    documents: new Kept('snapshot', walk, snapshot.close),
  };
}

/** Gives the next documents, in no particular order, and none once it has given all. */
export async function readContents(
  { store }: BucketContext,
  documents: Contents['documents'],
): Promise<ContentsRow[]> {
  const walk = documents.value!;
  const deferral = new Deferral();
  const rows: ContentsRow[] = [];
  while (rows.length < CONTENTS_ROWS_MAX && !deferral.isFull) {
    const found = walk.next();
    if (found === undefined) break;
    if (found instanceof FoundRecord) {
      const { collectionId, key } = found;
      const row = walk.snapshot.fetch(found, (record) => ({
        collectionId,
        key,
        content: deferral.take(record),
        xattrs: new Map(
          [...withoutStaging(record.xattrs)].map(([name, text]) => [name, Buffer.from(text)]),
        ),
        expiry: record.expiry,
      }));
      rows.push(row instanceof Promise ? await row : row);
    }
    const wait = found instanceof FoundRecord ? store.runtime.pacer.pause() : found;
    if (wait !== undefined) await wait;
  }
  return rows;
}
