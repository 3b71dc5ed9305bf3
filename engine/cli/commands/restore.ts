import { join } from 'node:path';
import type { Command } from 'commander';
import { InvalidArgumentError } from '../../../format/errors.js';
import { checkFolder } from '../../api/arguments.js';
import { restoreBackup, type RestoreOptions } from '../../repair/restore.js';
import { WORKING_NAMES } from '../../repair/restore-folder.js';
import { nodeRuntime } from '../../runtime/node-runtime.js';
import { ExitCode } from '../errors.js';
import { FindingsOutput, jsonOption, type JsonOptions } from '../findings-output.js';
import { interruptible } from '../interruption.js';
import { modeOption } from '../mode-option.js';
import { formatBytes, formatCount, print, printable, printError } from '../output.js';
import { withProgressBar } from '../progress-bar.js';
import { isWithin } from '../real-path.js';

export function registerRestore(program: Command): void {
  program
    .command('restore')
    .summary('put a copy of a backup in the place of a store')
    .description(
      'Check every record of a backup, and copy it to a folder that is not in use. A store that ' +
        'is there is kept in a dated folder inside it. It never changes the backup, and exits ' +
        'with 4 if that is damaged.',
    )
    .argument('<backup>', "the backup's folder")
    .argument('<dir>', "the store's folder, or a new or empty one")
    .addOption(modeOption())
    .addOption(jsonOption())
    .action(restore);
}

async function restore(
  from: string,
  dir: string,
  options: JsonOptions & { mode?: number },
): Promise<void> {
  const [backup, folder] = [checkFolder(from), checkFolder(dir)];
  if (isWithin(folder, backup))
    throw new InvalidArgumentError(
      `${dir} is the backup or lies inside it; restore to a folder outside it`,
    );
  if (WORKING_NAMES.some((name) => isWithin(backup, join(folder, name))))
    throw new InvalidArgumentError(
      `${from} lies among the files that the restore would move; move it out of ${dir} first`,
    );
  const output = new FindingsOutput(options);
  const onFinding: RestoreOptions['onFinding'] = (finding) =>
    finding.type === 'damage' || finding.type === 'lost' ? output.finding(finding) : undefined;
  const { totals, restored } = await interruptible((signal) =>
    withProgressBar((onProgress) =>
      restoreBackup(nodeRuntime(), backup, folder, {
        signal,
        onProgress,
        onFinding,
        mode: options.mode,
      }),
    ),
  );
  if (restored === undefined) {
    await output.summary(totals, 'intact');
    printError(
      `${from} is damaged, so ${dir} was left as it is: restore another backup, or salvage this one`,
    );
    process.exitCode = ExitCode.Damaged;
    return;
  }
  const { documents } = totals;
  const { copiedBytes, replaced = null } = restored;
  await print(
    options.json
      ? `${JSON.stringify({ type: 'restored', documents, copiedBytes, replaced })}\n`
      : `Restored ${formatCount(documents, 'document')} (${formatBytes(copiedBytes)}) to ${printable(dir)}.\n` +
          (replaced === null
            ? ''
            : `The store that was there is kept in ${printable(replaced)}.\n`),
  );
}
