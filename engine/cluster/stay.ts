/** One stay of a node in its cluster, from joining until its lease ends. */
import { setTimeout } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { StoreOptions } from '../store/index.js';
import type { DiskWatch } from './disk-watch.js';
import { ETCD_RETRY_MS } from './etcd.js';
import type { Lease } from './lease.js';
import type { NodeFolder } from './node-folder.js';
import type { Peers } from './peers.js';
import type { Registry } from './registry.js';
import { NO_PROGRESS, type Node, type Progress, type Shard } from './view.js';

export interface Stay {
  readonly self: Node;
  readonly lease: Lease;
  readonly registry: Registry;
  readonly folder: NodeFolder;
  readonly disk: DiskWatch;
  readonly peers: Peers;
  /** With one shard's share of the budgets. */
  readonly storeOptions: StoreOptions;
  /** The `reached` of the node's record, which outlasts the stay. Only `disownCopy` changes it. */
  readonly reached: (Progress | null)[];
  /**
   * False just after a disk of any node has failed or come back. Disks may fail together, and a
   * shard that is closed for a successor that cannot open it would not even be read.
   */
  areDisksKnown(): boolean;
  report(message: string): void;
  /** Ends the node, with this as the reason. */
  stop(reason: Error): void;
}

/**
 * Replaces a shard's record unless it has changed. A transaction that got no answer may yet take
 * effect, so this repeats it until etcd has decided, or the stay is over. After false, an earlier
 * try may have succeeded: the view tells.
 */
export async function replaceShard(
  { self, lease, registry }: Stay,
  shard: Shard,
): Promise<boolean> {
  for (; ; await setTimeout(ETCD_RETRY_MS)) {
    try {
      return await registry.replaceShards(self, [shard]);
    } catch (error) {
      if (lease.hasEnded) throw error;
    }
  }
}

/**
 * Call it before a copy is removed, or the shard could be left to a node that no longer has it.
 * It resolves once etcd has the change, or the stay is over.
 */
export async function disownCopy(
  { self, lease, registry, reached }: Stay,
  shard: number,
): Promise<void> {
  reached[shard] = NO_PROGRESS;
  const isListed = (): boolean => {
    const node = registry.view.nodes.get(self.id);
    return node?.session === self.session && !isDeepStrictEqual(node.reached?.[shard], NO_PROGRESS);
  };
  while (!lease.hasEnded && isListed())
    await registry.updateNode(self, { reached }).catch(() => setTimeout(ETCD_RETRY_MS));
}
