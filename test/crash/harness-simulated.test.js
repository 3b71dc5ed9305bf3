import { crashTest } from 'settledb/harness';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { runSweep } from '../../dist/test/harness/simulated/sweep-run.js';
import { emptyReport } from '../support/simulated.js';

const CRASHES_MIN = 2000;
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

test('with random workloads, 2,000 crashes in all break no invariant', async () => {
  const minCrashes = Math.max(CRASHES_MIN / 2, CRASHES_MIN - sweep.crashes);
  const report = await crashTest({ seed: 1, runs: 1, minCrashes });
  assert.ok(report.crashes + sweep.crashes >= CRASHES_MIN);
  const { rot, storage, ...crashes } = report;
  for (const [name, count] of Object.entries({ ...crashes, ...rot, ...storage }))
    assert.ok(count > 0, `no ${name}`);
});

test.run();
