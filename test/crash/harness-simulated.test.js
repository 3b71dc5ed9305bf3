import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { runSweep } from '../../dist/test/harness/simulated/sweep-run.js';
import { emptyReport, runBuiltIn } from '../support/simulated.js';

const CRASHES_MIN = 2000;
/** The next seed would crash at every point. */
const SEEDS_MAX = 19;
/** Few runs train a second codebook for a collection. This one does. */
const RETRAINING_SEED = 27;
const sweep = emptyReport(100);

test('compaction, purge and backup survive a crash and an I/O error at every step', async () => {
  const done = { reclaimedBytes: 0, purgeSeqno: 0 };
  const watchCompaction = (bucket) => {
    const compact = bucket.compact.bind(bucket);
    bucket.compact = async () => {
      done.reclaimedBytes += (await compact()).reclaimedBytes;
      for (const each of bucket.stats({ vbuckets: true }).vbuckets)
        done.purgeSeqno += each.purgeSeqno;
    };
  };
  const steps = await runSweep(sweep.seed, sweep, { tampering: { bucket: watchCompaction } });
  assert.ok(steps > 100 && sweep.backups > 0, `${steps} steps`);
  assert.ok(done.reclaimedBytes > 0 && done.purgeSeqno > 0, 'nothing was compacted or purged');
});

test('with random workloads, 2,000 crashes in all break no invariant, and meet every mechanism', async () => {
  const minCrashes = Math.max(CRASHES_MIN / 2, CRASHES_MIN - sweep.crashes);
  const report = emptyReport(1);
  const unmet = () => {
    const { rot, storage, runs: _runs, ...crashes } = report;
    const counts = Object.entries({ ...crashes, ...rot, ...storage });
    return counts.filter(([, count]) => count === 0).map(([name]) => name);
  };
  await runBuiltIn(RETRAINING_SEED, report);
  for (let seed = 1; report.crashes < minCrashes || unmet().length > 0; seed++) {
    assert.ok(seed <= SEEDS_MAX, `the runs met no ${unmet()}`);
    await runBuiltIn(seed, report);
  }
});

test.run();
