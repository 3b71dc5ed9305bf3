/**
 * Brings a restored etcd up to date with the nodes' folders, one folder at a time and in any order.
 *
 * Invariant: no node joins between the first folder and the last, so each shard opens from the copy
 * that is furthest on of them all.
 */
import { setTimeout } from 'node:timers/promises';
import { InvalidArgumentError } from '../../format/errors.js';
import type { Catalog } from '../../format/manifest.js';
import { checkFolder } from '../api/arguments.js';
import { type SurveyedCopy, surveyCopies } from './copy-survey.js';
import { ClusterError } from './errors.js';
import { ETCD_RETRY_MS } from './etcd.js';
import { catalogFollows } from './etcd-history.js';
import { LEASE_MS } from './lease.js';
import { checkNodeFolder, NodeFolder } from './node-folder.js';
import { type ClusterAddress, findCluster, type Registry } from './registry.js';
import { isBefore, NO_PROGRESS, type Shard, type View } from './view.js';

export interface RepairOptions extends ClusterAddress {
  /** Nodes whose folders are gone for good. */
  without: readonly string[];
  report(message: string): void;
}

/** Gives the nodes whose folders are still to be read, each with its last address. */
export async function repairEtcd(
  dir: string,
  options: RepairOptions,
): Promise<{ id: string; address: string }[]> {
  const { cluster, without, report } = options;
  const path = checkFolder(dir);
  const registry = await findCluster(options);
  if (checkNodeFolder(path, cluster, registry.view.settings) === undefined)
    throw new InvalidArgumentError(`${path} is not the folder of a node`);
  const folder = await NodeFolder.claim(path, cluster, registry.view.settings);
  try {
    const copies = await surveyCopies(folder, registry.view.settings, report);
    const unread = registry.view.shards.find(
      ({ number }) => folder.holds(number) && !copies.some(({ shard }) => shard === number),
    );
    if (unread !== undefined) {
      throw new ClusterError(
        `${folder.pathOf(unread.number)} cannot be opened, and may be the newest copy: move it elsewhere to go on without it`,
      );
    }
    for (;;) {
      const view = await viewWithoutNodes(registry);
      const shards = copies.map((copy) => withCopy(view.shards[copy.shard]!, copy, folder.id));
      const catalog = copies.reduce((newest, copy) => newerOf(newest, copy, folder), view.catalog);
      const unrepaired = awaitedIn(view, without).filter((id) => id !== folder.id);
      if (await registry.overrule(shards, { catalog, unrepaired }))
        return unrepaired.map((id) => ({ id, address: view.addresses.get(id) ?? '' }));
    }
  } finally {
    folder.unlock();
  }
}

/** A snapshot has the leases that were running, and they take their time to end. */
async function viewWithoutNodes(registry: Registry): Promise<View> {
  for (const deadline = performance.now() + 2 * LEASE_MS; ; await setTimeout(ETCD_RETRY_MS)) {
    await registry.refresh();
    const { view } = registry;
    if (view.nodes.size === 0) return view;
    if (performance.now() < deadline) continue;
    throw new ClusterError(
      `stop every node first: ${[...view.nodes.keys()].join(', ')} still running`,
    );
  }
}

/** The first folder starts the list, with every node that etcd has as a member. */
function awaitedIn({ unrepaired, shards }: View, without: readonly string[]): string[] {
  const awaited =
    unrepaired.length > 0 ? unrepaired : [...new Set(shards.flatMap(({ members }) => members))];
  const unknown = without.find((id) => !awaited.includes(id));
  if (unknown === undefined) return awaited.filter((id) => !without.includes(id));
  throw new InvalidArgumentError(
    `--without names ${unknown}, and the nodes that are awaited are ${awaited.join(', ')}`,
  );
}

/** The copy that is furthest on becomes the only member, and the others then catch up with it. */
function withCopy(shard: Shard, { progress, knownEpoch }: SurveyedCopy, id: string): Shard {
  const epoch = Math.max(shard.epoch, knownEpoch);
  if (progress.epoch === 0 || isBefore(progress, shard.mark ?? NO_PROGRESS))
    return { ...shard, epoch };
  const mark = { ...progress, runs: [], isFinal: true };
  return { ...shard, epoch, active: id, session: 0, members: [id], mark };
}

function newerOf(known: Catalog, { shard, catalog }: SurveyedCopy, folder: NodeFolder): Catalog {
  if (catalogFollows(known, catalog)) return known;
  if (catalogFollows(catalog, known)) return catalog;
  throw new ClusterError(
    `${folder.pathOf(shard)} and etcd have given the same id to different collections: restore etcd again, and repair it before any collection is created`,
  );
}
