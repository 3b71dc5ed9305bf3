/** Loads, updates and gets. */
import { inspect } from 'node:util';
import { crc32 } from 'node:zlib';
import { concurrently } from '../concurrently.js';
import { type Customer, keyOf, scramble } from '../documents.js';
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
  prepare(subject: Subject): CheckedLoad | Promise<CheckedLoad>;
}

export interface CheckedLoad extends Load {
  /** Untimed, after all else. */
  check?(calls: number): Promise<void>;
}

const UPDATES_CHECKED: number = 1000;

/** Reads the last updates back. `idOf` gives the document, if any, that a call updates.
 * The version that it writes is one more than its number. */
export async function checkUpdates(
  { engine }: Subject,
  calls: number,
  idOf: (index: number) => number | undefined,
): Promise<void> {
  for (let index = Math.max(0, calls - UPDATES_CHECKED); index < calls; index++) {
    const id = idOf(index);
    if (id === undefined) continue;
    // Calls that overlap may land in either order.
    const { version } = (await engine.get(keyOf(id))) as Customer;
    if (version === 0 || idOf(version - 1) !== id)
      throw new Error(`an update of ${keyOf(id)} was lost`);
  }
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
  // Each workload has keys of its own, so that none finds those of the last in a cache.
  const salt = crc32(name);
  return {
    name,
    title,
    writes: true,
    prepare(subject) {
      const { engine, dataset, documents, seconds } = subject;
      const idOf = (index: number): number => scramble(index ^ salt) % documents;
      return {
        width,
        // Twice as long as reads, to last through checkpoints.
        seconds: 2 * seconds,
        call(index) {
          const id = idOf(index);
          return engine[put](keyOf(id), dataset.valueOf(id, index + 1));
        },
        check: (calls) => checkUpdates(subject, calls, idOf),
      };
    },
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
