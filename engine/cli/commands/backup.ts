import type { Command } from 'commander';
import { interruptible } from '../interruption.js';
import { modeOption } from '../mode-option.js';
import { formatBytes, print, printable } from '../output.js';
import { withProgressBar } from '../progress-bar.js';
import { readFencedOption, withStoreToRead } from '../store-access.js';

export function registerBackup(program: Command): void {
  program
    .command('backup')
    .summary('copy a store to a new folder, or update an earlier copy')
    .description('Write a synced copy of a store, which opens as it is. The store may be in use.')
    .argument('<dir>', "the store's folder")
    .argument('<target>', 'a new or empty folder, or with --incremental an earlier backup')
    .option('--incremental', 'bring an earlier backup up to date, and copy only what is new')
    .addOption(modeOption())
    .addOption(readFencedOption())
    .option('--json', 'print JSON, with sizes in bytes')
    .action(backup);
}

async function backup(
  dir: string,
  target: string,
  {
    json,
    mode,
    incremental,
    readFenced,
  }: { json?: boolean; incremental?: boolean; mode?: number; readFenced?: boolean },
): Promise<void> {
  const result = await interruptible((signal) =>
    withStoreToRead(
      dir,
      (bucket) =>
        withProgressBar((onProgress) =>
          bucket.backup(target, { signal, onProgress, mode, incremental }),
        ),
      { readFenced },
    ),
  );
  await print(
    json
      ? `${JSON.stringify(result)}\n`
      : `Backed up ${formatBytes(result.copiedBytes)} to ${printable(target)}.\n`,
  );
}
