/** One stay of a node in its cluster, from joining until its lease ends. */
import { setTimeout } from 'node:timers/promises';
import type { StoreOptions } from '../store/open-store.js';
import { ETCD_RETRY_MS } from './etcd.js';
import type { Lease } from './lease.js';
import type { NodeFolder } from './node-folder.js';
import type { Peers } from './peers.js';
import type { Registry } from './registry.js';
import type { Node, Shard } from './view.js';

export interface Stay {
  readonly self: Node;
  readonly lease: Lease;
  readonly registry: Registry;
  readonly folder: NodeFolder;
  readonly peers: Peers;
  /** With one shard's share of the budgets. */
  readonly storeOptions: StoreOptions;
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
