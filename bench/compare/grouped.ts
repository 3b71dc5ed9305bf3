/** Group commit done by the caller, for stores that have batches and no grouping of their own. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Engine } from './engine.js';

export interface Write {
  key: string;
  value: unknown;
}

interface Group {
  writes: Write[];
  isDurable: boolean;
  committed: Promise<unknown>;
}

/** One group is committed at a time. The writes that come meanwhile make up the next. */
export function grouped(
  commit: (writes: Write[], isDurable: boolean) => unknown,
): Pick<Engine, 'put' | 'putDurably'> {
  let filling: Group | undefined;
  let last: Promise<unknown> = Promise.resolve();

  async function commitAfter(earlier: Promise<unknown>): Promise<void> {
    await earlier;
    // The writers that it has just answered get to join this group.
    await nextTurn();
    const { writes, isDurable } = filling!;
    filling = undefined;
    await commit(writes, isDurable);
  }

  function add(key: string, value: unknown, isDurable: boolean): Promise<unknown> {
    filling ??= { writes: [], isDurable, committed: (last = commitAfter(last)) };
    filling.writes.push({ key, value });
    filling.isDurable ||= isDurable;
    return filling.committed;
  }

  return {
    put: (key, value) => add(key, value, false),
    putDurably: (key, value) => add(key, value, true),
  };
}
