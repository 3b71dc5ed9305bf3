// `npm run soak`: 100,000 simulated crashes, 10,000 runs with replicas, the damage trials, and
// in clusters, which need etcd, twenty rounds of failures and then failures at random.
// Arguments go to `settledb crashtest`, so `npm run soak -- --seed 1` repeats a soak.
import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

const CRASH_TEST = '../dist/test/harness/cli.js';
const given = process.argv.slice(2);

for (const [script, ...args] of [
  [CRASH_TEST, '--min-crashes', '100000', ...given],
  [CRASH_TEST, '--mode', 'replicas', '--runs', '10000', ...given],
  ['./repair/damage-soak.js'],
  ['./cluster/soak.js'],
  ['./cluster/mishaps.js'],
]) {
  const path = fileURLToPath(new URL(script, import.meta.url));
  const { status } = spawnSync(process.execPath, [path, ...args], { stdio: 'inherit' });
  if (status !== 0) process.exit(status ?? 1);
}
