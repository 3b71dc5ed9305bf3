import type { Command } from 'commander';
import { checkFolder } from '../../api/arguments.js';
import { InvalidArgumentError } from '../../index.js';
import { salvageStore } from '../../repair/salvage.js';
import { nodeRuntime } from '../../runtime/node-runtime.js';
import { ExitCode } from '../errors.js';
import { FindingsOutput, isWhole, jsonOption, type JsonOptions } from '../findings-output.js';
import { modeOption } from '../mode-option.js';
import { isWithin } from '../real-path.js';

export function registerSalvage(program: Command): void {
  program
    .command('salvage')
    .summary('copy what is intact in a damaged store to a new one')
    .description(
      'Copy every intact document to a new store, and list those that are lost or may be out of ' +
        'date. It never changes the source, and exits with 4 if the copy may lack anything.',
    )
    .argument('<src>', "the damaged store's folder")
    .argument('<dst>', 'a new or empty folder outside it')
    .addOption(modeOption())
    .addOption(jsonOption())
    .action(salvage);
}

async function salvage(
  src: string,
  dst: string,
  options: JsonOptions & { mode?: number },
): Promise<void> {
  const [source, target] = [checkFolder(src), checkFolder(dst)];
  if (isWithin(target, source)) {
    throw new InvalidArgumentError(`${dst} is inside ${src}; salvage to a folder outside it`);
  }
  const output = new FindingsOutput(options);
  const totals = await salvageStore(
    nodeRuntime(),
    source,
    target,
    (each) => output.finding(each),
    options.mode,
  );
  await output.summary(totals, 'copied');
  if (!isWhole(totals)) process.exitCode = ExitCode.Damaged;
}
