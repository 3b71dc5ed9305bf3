// `npm run soak`: 100,000 simulated crashes, 10,000 runs with replicas, the damage trials, and
// in clusters, which need etcd, every mishap in turn and then overlapping ones.
// Arguments go to `settledb crashtest`, so `npm run soak -- --seed 1` repeats a soak.
import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

const CRASH_TEST = '../dist/test/harness/cli.js';
const given = process.argv.slice(2);

for (const [script, ...args] of [
  [CRASH_TEST, '--min-crashes', '100000', ...given],
  [CRASH_TEST, '--mode', 'replicas', '--runs', '10000', ...given],
  ['./repair/damage-soak.js'],
  ['./cluster/soak.js', '--resume-within', '10', '--rounds', '3'],
  ['./cluster/soak.js'],
  ['./cluster/soak.js', '--replicas', '1'],
  ...['1', '2', '3'].map((replicas) => [
    './cluster/soak.js',
    '--overlap',
    '--nodes',
    '4',
    '--rounds',
    '2',
    '--replicas',
    replicas,
  ]),
]) {
  const path = fileURLToPath(new URL(script, import.meta.url));
  const { status } = spawnSync(process.execPath, [path, ...args], { stdio: 'inherit' });
  if (status !== 0) process.exit(status ?? 1);
}
