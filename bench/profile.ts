/** `npm run profile`: clinic's doctor and flame on one workload of settledb. */
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Argument, Command } from 'commander';
import { TRIAL_SCRIPT } from './compare/rounds.js';
import { suites, WORKLOADS } from './compare/suites.js';
import type { Trial } from './compare/trial.js';
import { positiveNumber } from './flags.js';
import { askChild, inScratchFolder } from './measure/child.js';
import { install, resolveFrom } from './optional-packages.js';

const command = new Command('npm run profile --')
  .addArgument(
    new Argument('[workload]').choices(WORKLOADS.map(({ name }) => name)).default('load'),
  )
  .option('--scale <factor>', 'multiplies the number of documents', positiveNumber, 1)
  .option('--seconds <n>', 'the length of a read workload; updates take twice', positiveNumber, 5)
  .option('--dir <folder>', 'where the store and the reports go', '.bench')
  .parse();
const [workload] = command.processedArgs as [string];
const { scale, seconds, dir } = command.opts<{ scale: number; seconds: number; dir: string }>();

const suite = suites.find(({ workloads }) => workloads.some(({ name }) => name === workload))!;
const load = suite.workloads[0]!.name;

install('clinic');
if (suite.needsPeers) install('peers');
for (const tool of ['doctor', 'flame']) {
  inScratchFolder(dir, (folder) => {
    const trial: Trial = { engine: 'settledb', folder, workloads: [workload], scale, seconds };
    // In another process, so that the profile shows the chosen workload alone.
    if (workload !== load) askChild(TRIAL_SCRIPT, { ...trial, workloads: [load] });
    const profiled = [
      process.execPath,
      fileURLToPath(TRIAL_SCRIPT),
      JSON.stringify({ ...trial, isProfiled: true }),
    ];
    const clinic = [resolveFrom('clinic', 'clinic/bin.js'), tool, '--open=false'];
    execFileSync(
      process.execPath,
      [...clinic, '--dest', join(dir, 'profiles'), '--', ...profiled],
      {
        stdio: 'inherit',
        // Without this, clinic asks whether it may send usage statistics.
        env: { ...process.env, NO_INSIGHT: '1' },
      },
    );
  });
}
