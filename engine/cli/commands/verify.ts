import type { Command } from 'commander';
import { nodeDisk } from '../../../wal/io/node-disk.js';
import { checkFolder } from '../../api/arguments.js';
import { verifyStore } from '../../repair/verify.js';
import { ExitCode } from '../errors.js';
import { FindingsOutput, isWhole, jsonOption, type JsonOptions } from '../findings-output.js';

export function registerVerify(program: Command): void {
  program
    .command('verify')
    .summary('check every file of a store')
    .description(
      'Check every record of a store that is not in use, and list damaged places and lost ' +
        'documents. It writes nothing, and exits with 4 if there is damage.',
    )
    .argument('<dir>', "the store's folder")
    .addOption(jsonOption())
    .action(verify);
}

async function verify(dir: string, options: JsonOptions): Promise<void> {
  const output = new FindingsOutput(options);
  // One missing file can put every document in doubt, so these are counted and not listed.
  const totals = await verifyStore(nodeDisk, checkFolder(dir), (finding) =>
    finding.type === 'doubtful' ? undefined : output.finding(finding),
  );
  await output.summary(totals, 'intact');
  if (totals.damage > 0 || !isWhole(totals)) process.exitCode = ExitCode.Damaged;
}
