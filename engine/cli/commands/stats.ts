import type { Command } from 'commander';
import { print } from '../output.js';
import { formatReport } from '../report.js';
import { withStoreToRead } from '../store-access.js';

export function registerStats(program: Command): void {
  program
    .command('stats')
    .summary("print a store's health, counts and sizes")
    .description("Print a store's health, counts and sizes.")
    .argument('<dir>', "the store's folder")
    .option('--json', 'print JSON, with sizes in bytes')
    .action(stats);
}

async function stats(dir: string, options: { json?: boolean }): Promise<void> {
  const report = await withStoreToRead(dir, (bucket) => bucket.stats());
  await print(
    options.json ? `${JSON.stringify(report, spellOutErrors, 2)}\n` : formatReport(report),
  );
}

/** An error's message is not enumerable, so JSON would leave it out. */
function spellOutErrors(_name: string, value: unknown): unknown {
  return value instanceof Error ? { ...value, message: value.message } : value;
}
