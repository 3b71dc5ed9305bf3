/**
 * What a node's copies hold before it joins. Either they or etcd may have been restored from a backup.
 *
 * Each copy is compared with its shard's mark, which says how far the shard is known to have got.
 * The mark is set after the first write since the shard opened, when its members change, every ten
 * minutes under writes, and when it is closed in order, which makes the mark final.
 * - A copy that is short of the mark, missing or unusable does not count until it has caught up.
 * - A copy at a final mark has every write, and can open the shard alone.
 * - A copy at any other mark could be a backup that was taken after the mark. So the shard waits
 *   for a second copy, if it has one, and opens from whichever is further on.
 */
import type { Catalog } from '../../format/manifest.js';
import { nodeDisk } from '../../wal/io/node-disk.js';
import { SerialQueue } from '../../wal/tasks/serial-queue.js';
import { readAnyManifest } from '../migration/format-1/manifest.js';
import type { MigrationProgress } from '../migration/migrate.js';
import { positionOf, rankOf } from '../replication/position.js';
import { nodeRuntime } from '../runtime/node-runtime.js';
import { openStore, type Store } from '../store/index.js';
import type { NodeFolder } from './node-folder.js';
import { shardOptions } from './shard-options.js';
import {
  type ClusterSettings,
  membersBehind,
  NO_PROGRESS,
  type Progress,
  type Shard,
  shardNames,
  stateOf,
  storeIdOf,
  type View,
} from './view.js';

export interface SurveyedCopy {
  shard: number;
  progress: Progress;
  /** The highest epoch that the copy has heard of. etcd gave it out before that. */
  knownEpoch: number;
  catalog: Catalog;
}

/** Counts the records that have reached the log, so it may be called while writes are under way. */
export function recordsIn({ vbuckets }: Store): number {
  return vbuckets.reduce((sum, vbucket) => sum + vbucket.seqnoBefore(Infinity), 0);
}

/** Opens each copy, since the manifest lags behind the log. One that fails is reported and left out. */
export async function surveyCopies(
  folder: NodeFolder,
  settings: ClusterSettings,
  report: (message: string) => void,
): Promise<SurveyedCopy[]> {
  // One at a time, so that the disk needs room for only one shard more.
  const migrations = new SerialQueue();
  const surveys = Array.from({ length: settings.shards }, async (_, shard) => {
    if (!folder.holds(shard)) return [];
    const onError = ({ message }: Error): void => report(`shard ${shard}: ${message}`);
    const onMigration = ({ doneBytes, totalBytes }: MigrationProgress): void => {
      if (doneBytes === 0) report(`shard ${shard}: migrating ${totalBytes} bytes from format 1`);
      if (doneBytes === totalBytes) report(`shard ${shard}: migrated`);
    };
    const options = {
      ...shardOptions(settings),
      onError,
      onMigration,
      replicaOf: storeIdOf(settings, shard),
    };
    const path = folder.pathOf(shard);
    const open = (): Promise<Store> => openStore(nodeRuntime(), path, options);
    const store = await readAnyManifest(nodeDisk, path)
      .then(({ oldBytes }) => (oldBytes === undefined ? open() : migrations.run(open)), open)
      .catch(onError);
    if (!store) return [];
    const position = positionOf(store);
    const progress = { epoch: rankOf(position)[0], records: recordsIn(store) };
    await store.close().catch(onError);
    return [{ shard, progress, knownEpoch: position.membership.epoch, catalog: position.catalog }];
  });
  return (await Promise.all(surveys)).flat();
}

/** The `reached` of the node's record. */
export function progressByShard(
  { shards }: View,
  folder: NodeFolder,
  copies: readonly SurveyedCopy[],
): (Progress | null)[] {
  return shards.map(({ number, members }) => {
    const copy = copies.find(({ shard }) => shard === number);
    if (copy !== undefined) return copy.progress;
    return members.includes(folder.id) || folder.holds(number) ? null : NO_PROGRESS;
  });
}

/** Tells the operator of a node that has just joined why some of its copies are not served. */
export function reportWaitingShards(
  view: View,
  id: string,
  report: (message: string) => void,
): void {
  const numbersOf = (test: (shard: Shard) => boolean): number[] =>
    view.shards
      .filter((shard) => shard.members.includes(id) && test(shard))
      .map(({ number }) => number);
  const behind = numbersOf((shard) => membersBehind(view, shard).includes(id));
  if (behind.length > 0) {
    report(
      `${shardNames(behind)}: this node's copy is missing, cannot be opened, or lacks writes that the cluster is known to have had, as after a restore from a backup or a stop while it lagged. It counts again once it has caught up with another copy`,
    );
  }
  const waiting = numbersOf((shard) => stateOf(view, shard) === 'unavailable');
  if (waiting.length > 0) {
    report(
      `${shardNames(waiting)}: the copies that are running may lack acknowledged writes, so they wait for the nodes that settledb cluster status names. If no newer copy is left, settledb cluster force-open goes on without it`,
    );
  }
}
