/** Opens unavailable shards from the copies that are running, which may lack acknowledged writes. */
import { setTimeout } from 'node:timers/promises';
import { ETCD_RETRY_MS } from './etcd.js';
import type { Registry } from './registry.js';
import {
  isBefore,
  isConfirmed,
  isOpen,
  liveMembers,
  NO_PROGRESS,
  type Progress,
  type Shard,
  startingCopies,
  stateOf,
  type View,
} from './view.js';

const OPENING_MS_MAX: number = 30_000;

/** What forcing one shard open puts at stake. */
export interface Risk {
  shard: number;
  /** The running nodes whose copies it opens from. With none it stays shut, and is never started empty. */
  from: readonly string[];
  /** The members that it goes on without. */
  without: readonly string[];
  /** What the shard is known to have held. It may have held more. */
  known: Progress;
  /** How far the furthest of the copies is known to have got. */
  reached: Progress;
}

export interface Outcome extends Risk {
  /** Undefined if it has not opened yet. */
  openedOn: string | undefined;
}

export function risksIn(view: View): Risk[] {
  return unavailableIn(view).map((shard) => {
    const { members: from } = withRunningCopies(view, shard);
    const known = shard.mark ?? NO_PROGRESS;
    const furthest = startingCopies(view, shard).find(({ id }) => from.includes(id)) ?? NO_PROGRESS;
    const hasMark = from.some((id) => isConfirmed(view, shard, id));
    const reached = hasMark && isBefore(furthest, known) ? known : furthest;
    const without = shard.members.filter((id) => !from.includes(id));
    return { shard: shard.number, from, without, known, reached };
  });
}

/** `announce` hears of the risks before anything is changed, and again if the cluster changes first. */
export async function forceOpen(
  registry: Registry,
  announce: (risks: readonly Risk[]) => Promise<void>,
): Promise<Outcome[]> {
  for (;;) {
    const { view } = registry;
    const risks = risksIn(view);
    await announce(risks);
    const forced = unavailableIn(view)
      .map((shard) => withRunningCopies(view, shard))
      .filter(({ members }) => members.length > 0);
    if (forced.length > 0 && !(await registry.overrule(forced))) continue;
    const opening = risks.filter(({ from }) => from.length > 0);
    return outcomesOf(registry, opening);
  }
}

async function outcomesOf(registry: Registry, risks: readonly Risk[]): Promise<Outcome[]> {
  const outcomeOf = (risk: Risk): Outcome => {
    const shard = registry.view.shards[risk.shard]!;
    return { ...risk, openedOn: isOpen(registry.view, shard) ? shard.active : undefined };
  };
  let outcomes = risks.map(outcomeOf);
  const deadline = performance.now() + OPENING_MS_MAX;
  while (outcomes.some(({ openedOn }) => !openedOn) && performance.now() < deadline) {
    await setTimeout(ETCD_RETRY_MS);
    // The change has been made, so an etcd that fails now only delays the report.
    await registry.refresh().catch(() => undefined);
    outcomes = outcomes.map((outcome) => (outcome.openedOn ? outcome : outcomeOf(outcome)));
  }
  return outcomes;
}

function unavailableIn(view: View): Shard[] {
  return view.shards.filter((shard) => stateOf(view, shard) === 'unavailable');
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
