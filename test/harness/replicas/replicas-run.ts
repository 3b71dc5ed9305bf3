/**
 * One run with three copies: traffic, a few mishaps in the middle of it, and then convergence.
 *
 * The logs are small, so that checkpoints, compaction, purges, snapshots and rollbacks all happen.
 * A `Majority` write must outlast a power cut of the active copy if the replicas answer when that
 * reopens. Otherwise the write must be in a set-aside file that the store's health names.
 */
import type { OpenOptions } from '../../../engine/api/open.js';
import { DurabilityLevel } from '../../../engine/store/index.js';
import { sleep } from '../../../wal/io/clock.js';
import { Random } from '../random.js';
import type { CrashReport } from '../report.js';
import { unexpected } from '../violation.js';
import { Cluster, type ReplicaTampering } from './cluster.js';
import { checkConvergence } from './convergence.js';
import { type Mishap, Mishaps, MISHAPS } from './mishaps.js';
import { Traffic, type TrafficPlan } from './traffic.js';

const KIB: number = 1024;
const { None, Majority, MajorityAndPersistOnMaster, PersistToMajority } = DurabilityLevel;

/** For tests of the harness, which fix what a seed would otherwise decide. */
export interface ReplicaOverrides {
  tampering?: ReplicaTampering;
  mishaps?: readonly Mishap[];
}

/** Gives the run's story, which a replay repeats exactly. */
export async function runReplicas(
  seed: number,
  report: CrashReport,
  overrides: ReplicaOverrides = {},
): Promise<string[]> {
  const random = new Random(seed);
  // Only these fill the window of a connection.
  const hasHugeValues = random.chance(0.01);
  const options: OpenOptions = {
    vbuckets: random.pick([1, 2, 4]),
    maxLogBytes: KIB * (hasHugeValues ? 2048 : random.pick([8, 16, 32, 128])),
    purgeInterval: random.pick([0, 0, 86_400]),
    compactionThreshold: random.pick([0.05, 0.3, 1]),
    cacheBytes: KIB * random.pick([0, 4]),
    waitIfBusy: random.chance(0.5),
    durabilityLevel: random.pick([None, None, None, None, Majority, PersistToMajority]),
  };
  const plan: TrafficPlan = {
    callers: random.pick([1, 3, 6]),
    levels: random.pick([
      [None, Majority, MajorityAndPersistOnMaster, PersistToMajority],
      [None, None, None, Majority, PersistToMajority],
      [Majority, Majority, PersistToMajority],
    ]),
    valueBytesMax: hasHugeValues ? 300 * KIB : random.pick([20, 200, 600, 5000]),
    changesCollections: random.chance(0.5),
    hasIndex: seed % 2 === 0,
    editShare: random.pick([0, 0.1, 0.4]),
    restockShare: random.pick([0, 0, 0.15]),
  };
  const cluster = new Cluster(random.fork(), options, report, overrides.tampering ?? {});
  const traffic = new Traffic(cluster, plan, random.fork());
  const mishaps = new Mishaps(cluster, traffic, random.fork());
  const { clock, story } = cluster;

  const live = async (): Promise<void> => {
    for (const host of cluster.followers) cluster.serve(host);
    await mishaps.openLeader();
    for (let left = random.integer(2, 7); left > 0; left--) {
      traffic.start(cluster.leader.active!, random.integer(4, 30));
      await sleep(clock, random.fraction() * random.pick([10, 40, 40, 150, 3000]));
      await mishaps[random.pick(overrides.mishaps ?? MISHAPS)]();
      if (random.chance(0.2)) await traffic.finish();
    }
    traffic.start(cluster.leader.active!, 6);
    mishaps.mend();
    await checkConvergence(cluster, traffic);
  };
  try {
    await clock.run(() => Promise.race([cluster.failed, live()]));
  } catch (error) {
    const violation = unexpected(error);
    violation.circumstances.unshift(...story);
    throw violation;
  }
  return [...story, `it ends after ${clock.monotonic()} ms`];
}
