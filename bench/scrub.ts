/**
 * What the scrubber costs a busy service: the latency of its calls with the scrubber off, at its default
 * rate and at sixteen times that.
 */
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { open } from '../engine/index.js';
import { keyOf, scramble } from './documents.js';
import { CALLERS, fill, inTemporaryFolder } from './filled-store.js';
import { positiveInteger, positiveNumber } from './flags.js';
import { MB, median } from './measure/figures.js';
import { time, type Timing } from './measure/timing.js';
import { noise } from './noise.js';

const DOCUMENT_BYTES: number = 1024;
const CALLS_PER_WRITE: number = 20;
/** Longer than the scrubber waits after `open`. */
const WARM_UP_SECONDS: number = 1.5;
const RATES: Record<string, number | undefined> = {
  off: 0,
  default: undefined,
  fast: 64 * 2 ** 20,
};

type Trial = Timing & { scrubbedPerSecond: number };

const { values } = parseArgs({
  options: {
    megabytes: { type: 'string', default: '400' },
    seconds: { type: 'string', default: '4' },
    rounds: { type: 'string', default: '3' },
  },
});
const count: number = Math.ceil((positiveNumber(values.megabytes) * MB) / DOCUMENT_BYTES);
const seconds: number = positiveNumber(values.seconds);

async function runTrial(path: string, scrubBytesPerSecond: number | undefined): Promise<Trial> {
  // Compaction would be most of the background work.
  const bucket = await open(path, { compactionThreshold: 1, scrubBytesPerSecond });
  const docs = bucket.defaultCollection();
  const call = (index: number): Promise<unknown> => {
    const key = keyOf(scramble(index) % count);
    return index % CALLS_PER_WRITE === 0
      ? docs.upsert(key, noise(DOCUMENT_BYTES, index))
      : docs.get(key);
  };
  await time({ width: CALLERS, seconds: WARM_UP_SECONDS, call });
  const before = bucket.stats().scrub.readBytes;
  const timing = await time({ width: CALLERS, seconds, call });
  const scrubbedPerSecond = (bucket.stats().scrub.readBytes - before) / timing.seconds;
  await bucket.close();
  return { ...timing, scrubbedPerSecond };
}

function medianOf(trials: readonly Trial[], figure: keyof Trial): number {
  return median(trials.map((trial) => trial[figure]));
}

await inTemporaryFolder(async (folder) => {
  const path = join(folder, 'store');
  const bucket = await open(path);
  await fill(bucket.defaultCollection(), count, DOCUMENT_BYTES);
  await bucket.compact();
  await bucket.close();

  const trials = new Map(Object.keys(RATES).map((name): [string, Trial[]] => [name, []]));
  for (let round = 0; round < positiveInteger(values.rounds); round++) {
    for (const [name, done] of trials) done.push(await runTrial(path, RATES[name]));
  }
  for (const [name, done] of trials) {
    const ms = (figure: keyof Trial): string => `${medianOf(done, figure).toFixed(2)} ms`;
    console.log(
      `${name.padStart(7)}: ${(medianOf(done, 'scrubbedPerSecond') / MB).toFixed(1)} MB/s scrubbed; ` +
        `${Math.round(medianOf(done, 'perSecond'))} calls/s; ` +
        `p50 ${ms('p50Ms')}, p99 ${ms('p99Ms')}, p99.9 ${ms('p999Ms')}; loop p99 ${ms('loopP99Ms')}`,
    );
  }
  const ratio = medianOf(trials.get('default')!, 'p99Ms') / medianOf(trials.get('off')!, 'p99Ms');
  console.log(`The p99 at the default rate is ${ratio.toFixed(2)} times that without.`);
});
