/** What a seed decides about a run before it starts. Varying all of it finds more than any one mix. */
import type { OpenOptions } from '../../../engine/api/open.js';
import type { Baseline } from '../model/contents.js';
import { COLLECTION } from '../model/documents.js';
import type { Random } from '../random.js';
import { LEAP_SECONDS, MAIN, type Mix, SCRATCH, SESSIONS } from './dice.js';
import { OPERATIONS } from './operations.js';

const KIB: number = 1024;
/** No run lasts so long. */
export const NO_PURGE_SECONDS: number = 10 * LEAP_SECONDS;

/** No codebook, one for the collection, and enough writes for a second. */
const RESTOCK_WEIGHTS: readonly number[] = [0, 0, 0, 15, 15, 100];

export interface Plan extends Mix {
  options: OpenOptions;
  writers: number;
  /** Otherwise the feed is read only after a crash. */
  followsFeed: boolean;
  /** The share of writes at a persist level. */
  durableShare: number;
  /** The share of calls after which a writer takes a break. */
  idleShare: number;
  /** Each name is there as often as its weight. */
  operations: string[];
}

/** What a store holds when it has just been opened with a plan's options. */
export const NEW_STORE: Baseline = {
  revisions: new Map(
    [MAIN, SESSIONS].map((key) => [key, { document: COLLECTION, stamp: undefined }]),
  ),
  vbuckets: [],
  casMax: 0n,
};

export function randomPlan(random: Random): Plan {
  const hasHugeValues = random.chance(0.02);
  return {
    options: {
      collections: [SESSIONS.slice(0, -1)],
      waitIfBusy: true,
      vbuckets: random.pick([1, 2, 4, 7]),
      // A short log makes for a checkpoint every few writes.
      maxLogBytes: KIB * (hasHugeValues ? 6000 : random.pick([8, 16, 32, 128])),
      purgeInterval: random.pick([0, 0, LEAP_SECONDS / 2, NO_PURGE_SECONDS]),
      compactionThreshold: random.pick([0.05, 0.3, 0.3, 1]),
      // A limit splits each copy into many steps.
      compactionBytesPerSecond: hasHugeValues || random.chance(0.8) ? undefined : 16 * KIB,
      cacheBytes: KIB * random.pick([0, 4, 64]),
    },
    writers: random.pick([1, 2, 4, 8, 16]),
    followsFeed: random.chance(0.75),
    durableShare: random.pick([0.02, 0.1, 0.4, 0.9]),
    idleShare: random.pick([0, 0.1, 0.5]),
    hugeShare: hasHugeValues ? 0.04 : 0,
    largeShare: random.pick([0, 0.05, 0.05, 0.7]),
    stocked: random.pick([MAIN, MAIN, MAIN, SCRATCH]),
    // Leaving some out lets the rest reach states that those would keep undoing.
    operations: Object.entries(OPERATIONS)
      .filter(([name]) => name === 'upsert' || random.chance(0.75))
      .flatMap(([name, { weight }]) => Array<string>(weight).fill(name))
      .concat(Array<string>(random.pick(RESTOCK_WEIGHTS)).fill('restock')),
  };
}
