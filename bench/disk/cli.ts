/** `settledb bench DIR`. */
import { exitCodeOf, FileError, messageOf } from '../../engine/cli/errors.js';
import { interruptible, STOP_SIGNALS } from '../../engine/cli/interruption.js';
import { isClosedPipe, print, printError } from '../../engine/cli/output.js';
import { standAloneCommand } from '../../engine/cli/stand-alone.js';
import { CouchbaseError } from '../../engine/index.js';
import { positiveNumber } from '../flags.js';
import { describeDisk } from './report.js';
import { STEP_COUNT, surveyDisk } from './survey.js';

const HELP: string = `
It takes ${STEP_COUNT} steps. Each works in a new folder inside DIR and removes it again, and
writes at most 8 GB or a quarter of the free space. Nothing else in DIR is touched.`;

const command = standAloneCommand('bench')
  .description("Measure a disk's own limits, and how near settledb comes to them.")
  .argument('<dir>', 'a folder on the disk to measure')
  .option('--seconds <n>', 'the length of each step', positiveNumber, 3)
  .option('--json', 'print one JSON object')
  .addHelpText('after', HELP)
  .parse();
const dir = command.args[0]!;
const { seconds, json } = command.opts<{ seconds: number; json?: true }>();

let step = 0;
function onStep(title: string): void {
  process.stderr.write(`[${++step}/${STEP_COUNT}] ${title}\n`);
}

// Ctrl-C comes twice, from the terminal and through `settledb`, and files must be removed first.
for (const name of STOP_SIGNALS) process.on(name, () => {});
process.stdout.on('error', () => {});
process.stderr.on('error', () => {});
try {
  const report = await interruptible((signal) => surveyDisk(dir, { seconds, signal, onStep }));
  await print(json ? `${JSON.stringify(report)}\n` : describeDisk(report));
} catch (cause) {
  if (!isClosedPipe(cause)) {
    const error = cause instanceof CouchbaseError ? cause : new FileError('write', dir, cause);
    printError(messageOf(error));
    process.exitCode = exitCodeOf(error);
  }
}
