/** Loads, updates and gets. */
import { inspect } from 'node:util';
import { concurrently } from '../concurrently.js';
import { keyOf, scramble } from '../documents.js';
import type { Load } from '../measure/timing.js';
import type { Dataset } from './datasets.js';
import type { Engine } from './engine.js';

/** One store, part of the way through its workloads. */
export interface Subject {
  engine: Engine;
  dataset: Dataset;
  /** The ids below this are loaded. */
  documents: number;
  seconds: number;
}

export interface Workload {
  name: string;
  title: string;
  writes: boolean;
  /** Whatever it does before it returns is untimed. */
  prepare(subject: Subject): Load | Promise<Load>;
}

export function check({ dataset }: Subject, id: number, found: unknown): void {
  if (!dataset.isValueOf(id, found)) throw new Error(`${keyOf(id)} came back as ${inspect(found)}`);
}

export async function checkedGet(subject: Subject, id: number): Promise<void> {
  check(subject, id, await subject.engine.get(keyOf(id)));
}

export function warmUp(subject: Subject, count: number): Promise<unknown> {
  return concurrently(
    16,
    (id) => id < count,
    (id) => checkedGet(subject, id),
  );
}

export function load(name: string, title: string, width: number): Workload {
  return {
    name,
    title,
    writes: true,
    prepare: ({ engine, dataset, documents }) => ({
      width,
      count: documents,
      call: (id) => engine.put(keyOf(id), dataset.valueOf(id, 0)),
    }),
  };
}

export function updates(
  name: string,
  title: string,
  width: number,
  put: 'put' | 'putDurably',
): Workload {
  return {
    name,
    title,
    writes: true,
    prepare: ({ engine, dataset, documents, seconds }) => ({
      width,
      // Twice as long as reads, to last through checkpoints.
      seconds: 2 * seconds,
      call(index) {
        const id = scramble(index + width * 2 ** 22) % documents;
        return engine[put](keyOf(id), dataset.valueOf(id, index));
      },
    }),
  };
}

export function gets(name: string, title: string, keysMax: number = Infinity): Workload {
  return {
    name,
    title,
    writes: false,
    async prepare(subject) {
      const keys = Math.min(keysMax, subject.documents);
      await warmUp(subject, keys);
      return {
        width: 1,
        seconds: subject.seconds,
        call: (index) => checkedGet(subject, scramble(index) % keys),
      };
    },
  };
}
