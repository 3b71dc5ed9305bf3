/** The mixes of the Yahoo! Cloud Serving Benchmark's core workloads (Cooper and others, 2010). */
import { keyOf, scramble } from '../documents.js';
import { check, checkedGet, type Subject, type Workload } from './workloads.js';

const CLIENTS: number = 16;
const ZIPF_EXPONENT: number = 0.99;
const QUANTILES: number = 2 ** 20;
const SCAN_LENGTH_MAX: number = 100;

/** The rank at each of many evenly spaced quantiles, so that a draw costs one lookup. */
function zipfRanks(count: number): Uint32Array {
  let total = 0;
  for (let rank = 1; rank <= count; rank++) total += rank ** -ZIPF_EXPONENT;
  let rank = 0;
  let below = 0;
  return new Uint32Array(QUANTILES).map((_, index) => {
    while (below < (total * (index + 0.5)) / QUANTILES) below += (++rank) ** -ZIPF_EXPONENT;
    return rank - 1;
  });
}

/** Given a rank, where 0 is the most popular, and the call's number. */
type Operation = (rank: number, index: number) => unknown;

class Operations {
  readonly #subject: Subject;
  #nextId: number;
  /** Inserts that were acknowledged ahead of an earlier one. */
  readonly #early: Set<number> = new Set();

  constructor(subject: Subject) {
    this.#subject = subject;
    this.#nextId = subject.documents;
  }

  readonly read: Operation = (id) => checkedGet(this.#subject, id);

  readonly readLatest: Operation = (age) =>
    checkedGet(this.#subject, this.#subject.documents - 1 - age);

  readonly update: Operation = (id, index) =>
    this.#subject.engine.put(keyOf(id), this.#subject.dataset.valueOf(id, index));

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
    if (found.length > limit) throw new Error(`a scan of ${limit} gave ${found.length}`);
  };
}

type OperationName = keyof Operations;

function mix(
  letter: string,
  description: string,
  usual: OperationName,
  usualPercent: number,
  other: OperationName,
): Workload {
  return {
    name: `ycsb-${letter.toLowerCase()}`,
    title: `YCSB ${letter}: ${description}`,
    writes: usualPercent < 100,
    async prepare(subject) {
      const operations = new Operations(subject);
      const ranks = zipfRanks(subject.documents);
      // settledb builds its ordered index at the first scan, which bench/scan.ts times.
      await operations[usual](0, 0);
      return {
        width: CLIENTS,
        seconds: subject.seconds,
        call(index) {
          const draw = scramble(index);
          const name = scramble(draw) % 100 < usualPercent ? usual : other;
          return operations[name](ranks[draw % QUANTILES]!, index);
        },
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
