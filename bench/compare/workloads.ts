/** The workloads. They run in this order on one store, which the first one fills. */
import { concurrently } from '../concurrently.js';
import { customer, keyOf, scramble } from '../documents.js';
import type { Engine } from './engines.js';

export interface Scale {
  documents: number;
  /** How long each workload after the load runs. */
  seconds: number;
}

export interface Workload {
  title: string;
  /** Runs first, untimed. */
  warmUp?(engine: Engine, scale: Scale): Promise<unknown>;
  /** Returns the number of operations done. */
  run(engine: Engine, scale: Scale): Promise<number>;
}

const HOT_KEYS: number = 10_000;

function forSeconds(seconds: number): (index: number) => boolean {
  const end = performance.now() + 1000 * seconds;
  return () => performance.now() < end;
}

function updates(title: string, writers: number, put: 'put' | 'putDurably'): Workload {
  return {
    title,
    async run(engine, { documents, seconds }) {
      const count = await concurrently(writers, forSeconds(seconds), (index) => {
        const id = scramble(index + writers * 2 ** 22) % documents;
        return engine[put](keyOf(id), customer(id, index));
      });
      await engine.persisted();
      return count;
    },
  };
}

function gets(title: string, keysMax: number): Workload {
  return {
    title,
    // Some machines drop idle pages from the cache within a minute.
    warmUp: (engine, { documents }) =>
      concurrently(
        16,
        (id) => id < Math.min(keysMax, documents),
        async (id) => engine.get(keyOf(id)),
      ),
    run: (engine, { documents, seconds }) =>
      concurrently(1, forSeconds(seconds), async (index) => {
        const id = scramble(index) % Math.min(keysMax, documents);
        const found = await engine.get(keyOf(id));
        if (found?.id !== id) throw new Error(`${keyOf(id)} came back as ${JSON.stringify(found)}`);
      }),
  };
}

export const workloads: readonly Workload[] = [
  {
    title: 'Load, 1,000 in flight, until persisted',
    async run(engine, { documents }) {
      await concurrently(
        1000,
        (id) => id < documents,
        (id) => engine.put(keyOf(id), customer(id, 0)),
      );
      await engine.persisted();
      return documents;
    },
  },
  updates('Durable updates, 256 writers', 256, 'putDurably'),
  updates('Durable updates, 16 writers', 16, 'putDurably'),
  updates('Durable updates, 1 writer', 1, 'putDurably'),
  updates('Plain updates, one at a time', 1, 'put'),
  gets('Get, uniform', Infinity),
  gets('Get, 10,000 hot keys', HOT_KEYS),
];
