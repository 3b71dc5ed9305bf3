/** Nodes of different cluster formats cannot replicate to each other, so a cluster changes format as a whole. */
import type { Etcd } from './etcd.js';
import { checkNoEarlierNodes, nodeKey, viewOf } from './registry.js';
import { CLUSTER_FORMAT, type View } from './view.js';

/** Raises the format in etcd, which keeps the nodes of earlier releases out. None of them may be running. */
export async function upgradeCluster(etcd: Etcd, view: View): Promise<View> {
  if (view.settings.format === CLUSTER_FORMAT) return view;
  checkNoEarlierNodes(view);
  const listing = await etcd.transact(
    [...view.addresses.keys()].map((id) => ({ key: nodeKey(id), created: 0 })),
    [{ key: 'settings', value: JSON.stringify({ ...view.settings, format: CLUSTER_FORMAT }) }],
  );
  return upgradeCluster(etcd, viewOf(listing)!);
}
