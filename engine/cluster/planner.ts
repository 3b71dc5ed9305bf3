/**
 * Where each shard's copies should be, and who opens a shard whose active node has gone. It is a
 * pure function of the view, so any node may run it, and a plan that is balanced is left as it is.
 */
import { isDeepStrictEqual } from 'node:util';
import {
  canPromote,
  fitNodes,
  hasActiveNode,
  isBefore,
  isUnwritable,
  liveMembers,
  type Node,
  type Shard,
  startingCopies,
  stayingNodes,
  type View,
  writableMembers,
} from './view.js';

/** For each shard, the nodes that are to have it. */
type Placement = Node[][];

/** The records that should change. */
export function plan(view: View): Shard[] {
  if (stayingNodes(view).length === 0) return [];
  const places = fitNodes(view).length > 0 ? evenPlaces(view) : presentPlaces(view);
  return view.shards.flatMap((shard, number) => {
    const next = withSuccessor(view, withWholeCopy(view, { ...shard, wanted: places[number]! }));
    return isDeepStrictEqual(next, shard) ? [] : [next];
  });
}

/** Each shard's `wanted`. */
function evenPlaces(view: View): string[][] {
  const { shards } = view;
  const nodes = fitNodes(view);
  const placement = placeCopies(shards, nodes, Math.min(nodes.length, 1 + view.settings.replicas));
  const leaders = placeActives(shards, nodes, placement);
  return placement.map((holders, number) =>
    [...new Set([leaders[number]!, ...holders])].map(({ id }) => id),
  );
}

/** While no node can take a copy, each stays where it is. */
function presentPlaces(view: View): string[][] {
  return view.shards.map((shard) =>
    liveMembers(view, shard).sort(
      (a, b) => Number(b === shard.active) - Number(a === shard.active),
    ),
  );
}

/**
 * A copy that is at a final mark has every write, even if it had ceased to be a member. One with
 * more records would bring back writes that a failover has undone.
 */
function withWholeCopy(view: View, shard: Shard): Shard {
  const { mark } = shard;
  if (!mark?.isFinal || canPromote(view, shard)) return shard;
  const whole = startingCopies(view, shard).find(
    (copy) =>
      copy.records === mark.records && !isBefore(copy, mark) && !isUnwritable(view, shard, copy.id),
  );
  if (whole === undefined) return shard;
  return { ...shard, members: [whole.id], active: whole.id, session: 0 };
}

function withSuccessor(view: View, shard: Shard): Shard {
  if (hasActiveNode(view, shard) || !canPromote(view, shard)) return shard;
  const active = successorOf(view, shard);
  return active === undefined ? shard : { ...shard, active, session: 0 };
}

/** Any member will do, since promotion takes the history of the one that is furthest on. */
export function successorOf(view: View, shard: Shard): string | undefined {
  const eligible = shard.members.length === 0 ? shard.wanted : writableMembers(view, shard);
  return shard.wanted.find((id) => eligible.includes(id)) ?? eligible[0];
}

/** How much of the shard the node has already, and so how little it would have to be sent. */
function affinity({ number, members }: Shard, { id, holds }: Node): number {
  if (members.includes(id)) return 2;
  return holds.includes(number) ? 1 : 0;
}

/** The first of those with the highest score. */
function best<Item>(items: readonly Item[], scoreOf: (item: Item) => number): Item {
  return items.reduce((a, b) => (scoreOf(b) > scoreOf(a) ? b : a));
}

/** No node gets two copies more than another. */
function placeCopies(shards: readonly Shard[], nodes: readonly Node[], copies: number): Placement {
  const placement = shards.map(({ wanted }) =>
    wanted.flatMap((id) => nodes.filter((node) => node.id === id)),
  );
  const loadOf = (node: Node): number => placement.filter((each) => each.includes(node)).length;
  shards.forEach((shard, number) => {
    const holders = placement[number]!;
    while (holders.length < copies) {
      const others = nodes.filter((node) => !holders.includes(node));
      holders.push(best(others, (node) => affinity(shard, node) * shards.length - loadOf(node)));
    }
  });
  for (;;) {
    const to = best(nodes, (node) => -loadOf(node));
    const most = Math.max(...nodes.map(loadOf));
    if (most - loadOf(to) <= 1) return placement;
    const moves = shards.flatMap((shard) => {
      const holders = placement[shard.number]!;
      if (holders.includes(to)) return [];
      return holders
        .filter((from) => loadOf(from) === most)
        .map((from) => ({ shard, holders, from }));
    });
    // The newcomer is due some active copies, and they should come from a node that has too many.
    const leadsOf = ({ id }: Node): number =>
      shards.filter(
        ({ wanted }, number) =>
          (placement[number]!.some((node) => node.id === wanted[0]) ? wanted[0] : to.id) === id,
      ).length;
    const { holders, from } = best(moves, (move) => {
      const isLead = move.shard.wanted[0] === move.from.id;
      const isLeadDue = leadsOf(move.from) - leadsOf(to) > 1;
      const cost = affinity(move.shard, move.from) - affinity(move.shard, to);
      return Number(isLead === isLeadDue) - 2 * cost;
    });
    holders[holders.indexOf(from)] = to;
  }
}

/** No node leads two shards more than another, which copies that are spread evenly always allow. */
function placeActives(
  shards: readonly Shard[],
  nodes: readonly Node[],
  placement: Placement,
): Node[] {
  const leaders = shards.map(({ wanted }, number) =>
    placement[number]!.find(({ id }) => id === wanted[0]),
  );
  const loadOf = (node: Node): number => leaders.filter((each) => each === node).length;
  shards.forEach((shard, number) => {
    // A shard whose active node is going needs a successor that has its data already.
    const isOrphan = !nodes.some(({ id }) => id === shard.active);
    leaders[number] ??= best(
      placement[number]!,
      (node) => (isOrphan ? affinity(shard, node) * shards.length : 0) - loadOf(node),
    );
  });

  /** Along the shortest chain of handovers that ends at a node with at least two shards less. */
  const relieve = (start: Node): boolean => {
    const chains = new Map<Node, [shard: number, to: Node][]>([[start, []]]);
    for (const [node, chain] of chains) {
      if (loadOf(node) + 2 <= loadOf(start)) {
        for (const [number, to] of chain) leaders[number] = to;
        return true;
      }
      const steps = placement.flatMap((holders, number) =>
        leaders[number] === node ? holders.map((to): [number, Node] => [number, to]) : [],
      );
      for (const step of steps.sort((a, b) => loadOf(a[1]) - loadOf(b[1]))) {
        if (!chains.has(step[1])) chains.set(step[1], [...chain, step]);
      }
    }
    return false;
  };
  while (nodes.toSorted((a, b) => loadOf(b) - loadOf(a)).some(relieve));
  return leaders as Node[];
}
