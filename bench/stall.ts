/**
 * What compaction and backup cost a busy service: its throughput and event-loop delay during each,
 * beside the same load just before.
 */
import { join } from 'node:path';
import { createHistogram, type RecordableHistogram } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { type Collection, open } from '../engine/index.js';
import { concurrently } from './concurrently.js';
import { keyOf, scramble } from './documents.js';
import { CALLERS, fill, inTemporaryFolder } from './filled-store.js';
import { MB } from './measure/figures.js';
import { noise } from './noise.js';

const STORE_BYTES: number = 100 * MB;
const CALLS_PER_WRITE: number = 20;
const BASELINE_MS: number = 3000;

const { values } = parseArgs({
  options: { bytes: { type: 'string', default: '1024' }, rounds: { type: 'string', default: '2' } },
});
const documentBytes: number = Number(values.bytes);
const count: number = Math.round(STORE_BYTES / documentBytes);

/** All the stretches of one kind, added up. */
class Phase {
  calls: number = 0;
  ms: number = 0;
  /** Microseconds between the ticks of a 1 ms timer. */
  readonly #delays: RecordableHistogram = createHistogram();

  get rate(): number {
    return (1000 * this.calls) / this.ms;
  }

  get p99Ms(): number {
    return this.#delays.percentile(99) / 1000;
  }

  /** Runs the load for as long as `work` takes. */
  async measure(docs: Collection, work: () => Promise<unknown>): Promise<void> {
    const start = performance.now();
    let lastTick = start;
    const timer = setInterval(() => {
      const now = performance.now();
      this.#delays.record(Math.ceil(1000 * (now - lastTick)));
      lastTick = now;
    }, 1);
    let isDone = false;
    const salt = Math.floor(Math.random() * 2 ** 30);
    const call = (index: number): Promise<unknown> => {
      const key = keyOf(scramble(salt + index) % count);
      return index % CALLS_PER_WRITE === 0
        ? docs.upsert(key, noise(documentBytes, index))
        : docs.get(key);
    };
    const [, calls] = await Promise.all([
      work().finally(() => (isDone = true)),
      concurrently(CALLERS, () => !isDone, call),
    ]);
    clearInterval(timer);
    this.calls += calls;
    this.ms += performance.now() - start;
  }

  describe(): string {
    const maxMs = this.#delays.max / 1000;
    return `${Math.round(this.rate)} calls/s for ${(this.ms / 1000).toFixed(1)} s; delay p99 ${this.p99Ms.toFixed(1)} ms, max ${maxMs.toFixed(1)} ms`;
  }
}

await inTemporaryFolder(async (folder) => {
  // Otherwise the baseline would have compaction in it too.
  const bucket = await open(join(folder, 'store'), { compactionThreshold: 1 });
  const docs = bucket.defaultCollection();
  const phases = { alone: new Phase(), compaction: new Phase(), backup: new Phase() };
  await fill(docs, count, documentBytes);
  await bucket.compact();
  // This warms the caches up, and leaves garbage in every segment.
  await new Phase().measure(docs, () => sleep(1000));
  for (let round = 0; round < Number(values.rounds); round++) {
    await phases.alone.measure(docs, () => sleep(BASELINE_MS));
    await phases.compaction.measure(docs, () => bucket.compact());
    await phases.backup.measure(docs, () => bucket.backup(join(folder, `backup-${round}`)));
  }
  await bucket.close();

  console.log(`alone: ${phases.alone.describe()}`);
  for (const name of ['compaction', 'backup'] as const) {
    const phase = phases[name];
    const share = phase.rate / phases.alone.rate;
    console.log(`${name}: ${phase.describe()}; ${Math.round(100 * share)}% of the throughput`);
  }
});
