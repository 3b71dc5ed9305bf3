import type { ClusterMap } from '../server/topology.js';
import { canPromote, isOpen, liveMembers, vbucketsPerShard, type View } from './view.js';

const NOWHERE: number = -1;

/**
 * The view as clients are to have it. A node without a lease is left out altogether, since only that
 * makes the SDK give up on the requests that it has sent there.
 */
export function clientMapOf(view: View, self: string): ClusterMap {
  const { settings } = view;
  const ids = [...view.nodes.keys()];
  const rows = view.shards.map((shard) => {
    const hasActive =
      view.nodes.has(shard.active) && (isOpen(view, shard) || canPromote(view, shard));
    const replicas = liveMembers(view, shard).filter((id) => !hasActive || id !== shard.active);
    return [
      hasActive ? ids.indexOf(shard.active) : NOWHERE,
      ...Array.from({ length: settings.replicas }, (_, place) =>
        ids.indexOf(replicas[place] ?? ''),
      ),
    ];
  });
  return {
    epoch: settings.createdAt,
    revision: view.revision,
    nodes: [...view.nodes.values()].map(({ host, port, adminPort }) => ({ host, port, adminPort })),
    self: ids.indexOf(self),
    vbuckets: rows.flatMap((row) => Array<number[]>(vbucketsPerShard(settings)).fill(row)),
  };
}
