/** The mixes of the Yahoo! Cloud Serving Benchmark's core workloads (Cooper and others, 2010). */
import { crc32 } from 'node:zlib';
import { keyOf, scramble } from '../documents.js';
import { check, checkedGet, checkUpdates, type Subject, type Workload } from './workloads.js';

const CLIENTS: number = 16;
const ZIPF_EXPONENT: number = 0.99;
const SCAN_LENGTH_MAX: number = 100;

/** Turns a number from 0 up to 1 into a rank, by the closed form of Gray and others (1994). */
function zipf(count: number): (draw: number) => number {
  let total = 0;
  for (let rank = 1; rank <= count; rank++) total += rank ** -ZIPF_EXPONENT;
  const firstTwo = 1 + 2 ** -ZIPF_EXPONENT;
  const slope = (1 - (2 / count) ** (1 - ZIPF_EXPONENT)) / (1 - firstTwo / total);
  return (draw) => {
    if (draw * total < firstTwo) return draw * total < 1 ? 0 : 1;
    return Math.floor(count * (1 - slope * (1 - draw)) ** (1 / (1 - ZIPF_EXPONENT)));
  };
}

function lastKeysOf(count: number): string[] {
  let last: string[] = [];
  for (let id = 0; id < count; id++) {
    const key = keyOf(id);
    if (last.length < SCAN_LENGTH_MAX || key > last[0]!) {
      last = [...last, key].sort().slice(-SCAN_LENGTH_MAX);
    }
  }
  return last;
}

/** Given a rank, where 0 is the most popular, and the call's number. */
type Operation = (rank: number, index: number) => unknown;

class Operations {
  readonly #subject: Subject;
  readonly #lastKeys: readonly string[];
  #nextId: number;
  /** Inserts that were acknowledged ahead of an earlier one. */
  readonly #early: Set<number> = new Set();

  constructor(subject: Subject) {
    this.#subject = subject;
    this.#nextId = subject.documents;
    this.#lastKeys = lastKeysOf(subject.documents);
  }

  readonly read: Operation = (id) => checkedGet(this.#subject, id);

  readonly readLatest: Operation = (age) =>
    checkedGet(this.#subject, this.#subject.documents - 1 - age);

  readonly update: Operation = (id, index) =>
    this.#subject.engine.put(keyOf(id), this.#subject.dataset.valueOf(id, index + 1));

  readonly readAndUpdate: Operation = async (id, index) => {
    await this.read(id, index);
    await this.update(id, index);
  };

  readonly insert: Operation = async () => {
    const id = this.#nextId++;
    await this.update(id, 0);
    this.#early.add(id);
    while (this.#early.delete(this.#subject.documents)) this.#subject.documents++;
  };

  readonly scan: Operation = async (id, index) => {
    const limit = 1 + (scramble(~index) % SCAN_LENGTH_MAX);
    const found = await this.#subject.engine.scan(keyOf(id), limit);
    check(this.#subject, id, found[0]);
    if (found.length === limit) return;
    if (found.length > limit || found.length < this.#loadedFrom(id)) {
      throw new Error(`a scan of ${limit} from ${keyOf(id)} gave ${found.length}`);
    }
  };

  /** How many of the loaded keys are this one or later, up to the longest scan. */
  #loadedFrom(id: number): number {
    const start = keyOf(id);
    return this.#lastKeys.filter((key) => key >= start).length;
  }
}

type OperationName = keyof Operations;

const UPDATING: readonly OperationName[] = ['update', 'readAndUpdate'];

function mix(
  letter: string,
  description: string,
  usual: OperationName,
  usualPercent: number,
  other: OperationName,
): Workload {
  const salt = crc32(letter);
  return {
    name: `ycsb-${letter.toLowerCase()}`,
    title: `YCSB ${letter}: ${description}`,
    writes: usualPercent < 100,
    async prepare(subject) {
      const operations = new Operations(subject);
      const draw = zipf(subject.documents);
      const rankOf = (index: number): number => draw(scramble(index ^ salt) / 2 ** 32);
      const nameOf = (index: number): OperationName =>
        scramble(scramble(index ^ salt)) % 100 < usualPercent ? usual : other;
      const updatedBy = (index: number): number | undefined =>
        UPDATING.includes(nameOf(index)) ? rankOf(index) : undefined;
      // A first scan has more to do than the others, which `npm run bench -- sizes` times.
      await operations[usual](0, 0);
      return {
        width: CLIENTS,
        seconds: subject.seconds,
        call: (index) => operations[nameOf(index)](rankOf(index), index),
        check: (calls) => checkUpdates(subject, calls, updatedBy),
      };
    },
  };
}

/** Those that insert come last, as YCSB advises. */
export const ycsb: readonly Workload[] = [
  mix('A', '50% reads, 50% updates', 'read', 50, 'update'),
  mix('B', '95% reads, 5% updates', 'read', 95, 'update'),
  mix('C', 'reads', 'read', 100, 'read'),
  mix('F', '50% reads, 50% read-modify-write', 'read', 50, 'readAndUpdate'),
  mix('D', '95% reads of the latest, 5% inserts', 'readLatest', 95, 'insert'),
  mix('E', '95% scans of 1 to 100, 5% inserts', 'scan', 95, 'insert'),
];
