/** Finds callers that hold keys and wait for one another's, and has one of them give way. */
import type { KeyHolder } from '../keys/key-states.js';

/** Call it when another begins to wait for a key that `start` has, or `start` gets one while it waits for another. */
export function breakDeadlocks(start: KeyHolder): void {
  for (let circle = circleThrough(start); circle !== undefined; circle = circleThrough(start)) {
    const victim = circle.reduce((a, b) => (b.readiness > a.readiness ? b : a));
    victim.giveWay();
  }
}

function circleThrough(start: KeyHolder): KeyHolder[] | undefined {
  // Each holder that is waited for, with the one through which it was reached.
  const waiters = new Map<KeyHolder, KeyHolder | undefined>([[start, undefined]]);
  for (const waiter of waiters.keys()) {
    for (const { holder } of waiter.awaitedKeys()) {
      if (holder === undefined || holder === waiter) continue;
      if (holder === start) return pathTo(waiter, waiters);
      if (!waiters.has(holder)) waiters.set(holder, waiter);
    }
  }
  return undefined;
}

function pathTo(last: KeyHolder, waiters: Map<KeyHolder, KeyHolder | undefined>): KeyHolder[] {
  const path: KeyHolder[] = [];
  for (let each: KeyHolder | undefined = last; each !== undefined; each = waiters.get(each))
    path.push(each);
  return path;
}
