// Three copies on simulated disks and a simulated network.
import { crashTest } from 'settledb/harness';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { runReplicas } from '../../dist/test/harness/replicas/replicas-run.js';
import { IS_LONG } from '../support/run-length.js';
import { emptyReport } from '../support/simulated.js';

const RUNS = 200;

if (IS_LONG)
  test(`${RUNS} runs break no invariant, and go through every mishap and every way to catch up`, async () => {
    const report = await crashTest({ mode: 'replicas', seed: 1, runs: RUNS });
    const { kills, powerCuts, crashesInRecovery, replicas } = report;
    // These runs make no backup, and only a single store's recoveries look for a witness.
    const { purgedBackups: _backups, witnesses: _witnesses, ...storage } = report.storage;
    for (const [name, count] of Object.entries({
      kills,
      powerCuts,
      crashesInRecovery,
      ...replicas,
    }))
      assert.ok(count >= 10, `${count} ${name}`);
    for (const [name, count] of Object.entries(storage)) assert.ok(count > 0, `no ${name}`);
  });

test('a batch that is found prepared after a crash reaches the replicas whole', async () => {
  const report = emptyReport(6797);
  await runReplicas(6797, report);
  assert.ok(report.replicas.replicaReads > 0);
});

test('a seed replays exactly', async () => {
  const [first, second] = [emptyReport(3), emptyReport(3)];
  assert.equal(await runReplicas(3, first), await runReplicas(3, second));
  assert.equal(first, second);
});

test.run();
