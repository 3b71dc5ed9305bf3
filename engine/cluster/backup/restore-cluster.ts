/**
 * Makes a new cluster from a backup: the folder of its first node, with every shard, and its keys in etcd.
 *
 * Invariant: the keys come last, in one transaction. Until then the folder belongs to a cluster that
 * etcd does not have, so no node starts from it.
 */
import { existsSync } from 'node:fs';
import { CorruptionError, ForeignFolderError } from '../../../format/storage-errors.js';
import { holdsStore } from '../../../wal/folder/folder.js';
import { typedError } from '../../../wal/io/disk.js';
import { nodeDisk } from '../../../wal/io/node-disk.js';
import { checkFolder } from '../../api/arguments.js';
import type { FileFinding } from '../../repair/findings.js';
import { restoreBackup } from '../../repair/restore.js';
import { nodeRuntime } from '../../runtime/node-runtime.js';
import { surveyCopies } from '../copy-survey.js';
import { ClusterError } from '../errors.js';
import type { Etcd } from '../etcd.js';
import { belongsToNode, NodeFolder, shardPath } from '../node-folder.js';
import {
  type ChosenSettings,
  type ClusterAddress,
  createCluster,
  etcdOf,
  newSettings,
} from '../registry.js';
import type { ClusterSettings, ShardRecord } from '../view.js';
import { type Description, readWholeBackup } from './backup-folder.js';

export interface RestoreOptions extends ClusterAddress {
  /** Each that is left out is as in the cluster that was backed up. */
  changes: Partial<ChosenSettings>;
  mode: number | undefined;
  signal: AbortSignal;
  report(message: string): void;
}

export interface Restored {
  documents: number;
  node: string;
  /** When the backup began, in Unix milliseconds. */
  startedAt: number;
}

export async function restoreCluster(
  from: string,
  dir: string,
  options: RestoreOptions,
): Promise<Restored> {
  const [backup, path] = [checkFolder(from), checkFolder(dir)];
  const etcd = etcdOf(options);
  try {
    const description = await readWholeBackup(backup);
    if ((await etcd.listFromAnyMember()).entries.size > 0) throw nameIsTaken(options);
    if ((existsSync(path) && belongsToNode(path)) || holdsStore(nodeDisk, path))
      throw new ForeignFolderError(`${path} is not empty, and was left as it is`);
    const settings = settingsFor(description, options.changes);
    const folder = await NodeFolder.claim(path, options.cluster, settings, options.mode);
    try {
      const { documents, shards } = await fill(folder, backup, settings, options).catch(
        async (error: unknown) => {
          await undo(folder, settings);
          throw error;
        },
      );
      await announce(etcd, folder, settings, { catalog: description.catalog, shards }, options);
      return { documents, node: folder.id, startedAt: description.startedAt };
    } finally {
      folder.unlock();
    }
  } catch (error) {
    throw typedError(error);
  }
}

/** Its id is new, so that no node or folder of the cluster that was backed up can pass for one of its own. */
function settingsFor(
  { settings: old }: Description,
  changes: Partial<ChosenSettings>,
): ClusterSettings {
  const { bucket = old.bucket, replicas = old.replicas, tls = old.tls } = changes;
  const store = { ...old.store, ...changes.store };
  return { ...newSettings({ bucket, replicas, tls, store }), origin: old.origin ?? old.id };
}

/** Checks every record on the way. Each shard's record names this copy as having every write. */
async function fill(
  folder: NodeFolder,
  backup: string,
  settings: ClusterSettings,
  options: RestoreOptions,
): Promise<{ documents: number; shards: ShardRecord[] }> {
  let documents = 0;
  for (let shard = 0; shard < settings.shards; shard++) {
    const source = shardPath(backup, shard);
    documents += await folder.receive(shard, (path) => restoreShard(source, path, options));
  }
  const copies = await surveyCopies(folder, settings, options.report);
  if (copies.length < settings.shards) throw new ClusterError('a restored shard cannot be opened');
  options.signal.throwIfAborted();
  const shards = copies.map(({ progress, knownEpoch }) => ({
    epoch: knownEpoch,
    active: folder.id,
    session: 0,
    members: [folder.id],
    wanted: [folder.id],
    mark: { ...progress, runs: [], isFinal: true },
  }));
  return { documents, shards };
}

/** Gives the number of documents. */
async function restoreShard(
  source: string,
  path: string,
  { mode, signal }: RestoreOptions,
): Promise<number> {
  let damage: FileFinding | undefined;
  const { totals, restored } = await restoreBackup(nodeRuntime(), source, path, {
    mode,
    signal,
    onFinding: (finding) => void (finding.type === 'damage' && (damage ??= finding)),
  });
  if (restored !== undefined) return totals.documents;
  const reason = `${damage?.reason ?? 'documents are lost'}, so nothing was restored`;
  throw new CorruptionError(damage?.file ?? source, damage?.offset ?? 0, reason);
}

/** If etcd does not answer, it may have made the change all the same, so the folder must stay. */
async function announce(
  etcd: Etcd,
  folder: NodeFolder,
  settings: ClusterSettings,
  contents: Parameters<typeof createCluster>[2],
  options: RestoreOptions,
): Promise<void> {
  const view = await createCluster(etcd, settings, contents).catch((cause: Error) => {
    throw new ClusterError(
      `${cause.message}. If settledb cluster status finds the cluster, the restore is complete. If not, delete the new folder and restore again`,
      { cause },
    );
  });
  if (view.settings.id === settings.id) return;
  await undo(folder, settings);
  throw nameIsTaken(options);
}

/** So that the restore can be run again. If this fails, the folder is refused like any other that is not empty. */
async function undo(folder: NodeFolder, { shards }: ClusterSettings): Promise<void> {
  try {
    for (let shard = 0; shard < shards; shard++) if (folder.holds(shard)) await folder.drop(shard);
    await folder.disown();
  } catch {
    // The first error is the one that explains why the restore failed.
  }
}

function nameIsTaken({ cluster }: ClusterAddress): ClusterError {
  return new ClusterError(
    `etcd already has a cluster "${cluster}": restore under another name with --cluster`,
  );
}
