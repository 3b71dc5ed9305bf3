import type { ClusterMap } from '../server/topology.js';
import {
  canPromote,
  hasActiveNode,
  isOpen,
  liveMembers,
  type Shard,
  stayingNodes,
  vbucketsPerShard,
  type View,
} from './view.js';

const NOWHERE: number = -1;

/**
 * A node has gone, and its successors are about to be named. Clients are better off without the map
 * in between: a replica read begun under it asks only the replica's place, which the next map empties.
 */
export function awaitsSuccessors(view: View): boolean {
  const isOrphan = (shard: Shard): boolean =>
    !hasActiveNode(view, shard) && canPromote(view, shard);
  return stayingNodes(view).length > 0 && view.shards.some(isOrphan);
}

/**
 * The view as clients are to have it. A node without a lease is left out altogether, since only that
 * makes the SDK give up on the requests that it has sent there.
 */
export function clientMapOf(view: View, self: string): ClusterMap {
  const { settings } = view;
  const ids = [...view.nodes.keys()];
  const rows = view.shards.map((shard) => {
    const hasActive =
      hasActiveNode(view, shard) && (isOpen(view, shard) || canPromote(view, shard));
    const replicas = liveMembers(view, shard).filter((id) => !hasActive || id !== shard.active);
    return [
      hasActive ? ids.indexOf(shard.active) : NOWHERE,
      ...Array.from({ length: settings.replicas }, (_, place) =>
        ids.indexOf(replicas[place] ?? ''),
      ),
    ];
  });
  return {
    epoch: view.mapEpoch,
    revision: view.revision,
    nodes: [...view.nodes.values()].map(({ host, port, adminPort }) => ({ host, port, adminPort })),
    self: ids.indexOf(self),
    vbuckets: rows.flatMap((row) => Array<number[]>(vbucketsPerShard(settings)).fill(row)),
  };
}
