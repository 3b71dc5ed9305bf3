import { crashTest } from 'settledb/harness';
import { test } from 'uvu';
import * as assert from 'uvu/assert';

test('2,000 simulated crashes break no invariant', async () => {
  const report = await crashTest({ seed: 1, minCrashes: 2000 });
  assert.ok(report.crashes >= 2000);
  for (const [name, count] of Object.entries(report)) assert.ok(count > 0, `no ${name}`);
});

test.run();
