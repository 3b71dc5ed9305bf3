import type { ShardRecord } from './view.js';

/**
 * A copy as its active one sees it: `ready` has caught up, `awaited` is expected to soon, and
 * `absent` is on a node that has gone or has long been out of reach.
 */
export type Standing = 'ready' | 'awaited' | 'absent';

interface Circumstances {
  replicas: number;
  /** The active copy's node is stopping, or its disk is at fault, so any successor will do. */
  isLeaving: boolean;
  /** A handover closes the store and may then fail, so it waits until enough members are there to reopen it. */
  canReopen: boolean;
}

/**
 * The members that are nearest to the plan and have all caught up, with the one that is to be active
 * first. Undefined if there is nothing to change yet. A copy that is no longer wanted stays until
 * another is ready to take its place.
 */
export function nextMembers(
  { active, members, wanted }: ShardRecord,
  { replicas, isLeaving, canReopen }: Circumstances,
  standingOf: (id: string) => Standing,
): string[] | undefined {
  if (members.some((id) => standingOf(id) === 'awaited')) return undefined;
  const successors = isLeaving ? wanted : wanted.slice(0, 1);
  const isReady = (id: string): boolean => standingOf(id) === 'ready';
  const successor = canReopen ? successors.find(isReady) : undefined;
  const next = [...new Set([successor ?? active, ...wanted, active, ...members])]
    .filter(isReady)
    .slice(0, 1 + replicas);
  const isSame =
    next[0] === active &&
    next.length === members.length &&
    next.every((id) => members.includes(id));
  return isSame ? undefined : next;
}
