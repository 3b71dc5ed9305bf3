/** Opens unavailable shards from the copies that are running, which may lack acknowledged writes. */
import { findCluster } from './registry.js';
import {
  isBefore,
  isConfirmed,
  liveMembers,
  NO_PROGRESS,
  type Shard,
  startingCopies,
  stateOf,
  type View,
} from './view.js';

export interface ForcedShards {
  opened: number[];
  /** Those of which no running node has a usable copy. They are never started empty. */
  withoutCopy: number[];
}

export async function forceOpen(etcd: string, cluster: string): Promise<ForcedShards> {
  const registry = await findCluster(etcd, cluster);
  const numbersOf = (shards: readonly Shard[]): number[] => shards.map(({ number }) => number);
  for (;;) {
    const { view } = registry;
    const forced = view.shards
      .filter((shard) => stateOf(view, shard) === 'unavailable')
      .map((shard) => withRunningCopies(view, shard));
    const opened = forced.filter(({ members }) => members.length > 0);
    const withoutCopy = forced.filter(({ members }) => members.length === 0);
    if (opened.length === 0 || (await registry.overrule(opened)))
      return { opened: numbersOf(opened), withoutCopy: numbersOf(withoutCopy) };
  }
}

/** The promotion then takes the history of whichever of them is furthest on. */
function withRunningCopies(view: View, shard: Shard): Shard {
  const usable = shard.members.filter((id) => {
    const node = view.nodes.get(id);
    return (
      node !== undefined && (node.reached?.[shard.number] !== null || isConfirmed(view, shard, id))
    );
  });
  const [furthest] = startingCopies(view, shard);
  // It may have ceased to be a member. If it is short of the mark, a member that counts is further on.
  const mayBeNewest =
    furthest !== undefined &&
    (liveMembers(view, shard).length === 0 || !isBefore(furthest, shard.mark ?? NO_PROGRESS));
  const members = mayBeNewest ? [...new Set([...usable, furthest.id])] : usable;
  const runs = members.map((id) => view.nodes.get(id)!.run);
  const mark = { ...NO_PROGRESS, runs, isFinal: false };
  return { ...shard, members, active: members[0] ?? '', session: 0, mark };
}
