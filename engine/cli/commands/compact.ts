import type { Command } from 'commander';
import { interruptible } from '../interruption.js';
import { formatBytes, print } from '../output.js';
import { withProgressBar } from '../progress-bar.js';
import { withExistingStore } from '../store-access.js';

export function registerCompact(program: Command): void {
  program
    .command('compact')
    .summary('reclaim all the space that can be')
    .description(
      'Rewrite a store without its overwritten, removed and expired documents, its dropped ' +
        'collections and its old tombstones. It is safe to interrupt.',
    )
    .argument('<dir>', "the store's folder")
    .option('--json', 'print JSON, with sizes in bytes')
    .action(compact);
}

async function compact(dir: string, options: { json?: boolean }): Promise<void> {
  const result = await interruptible((signal) =>
    withExistingStore(dir, (bucket) =>
      withProgressBar((onProgress) => bucket.compact({ signal, onProgress })),
    ),
  );
  const { reclaimedBytes, bytesBefore, bytesAfter } = result;
  await print(
    options.json
      ? `${JSON.stringify(result)}\n`
      : `Reclaimed ${formatBytes(reclaimedBytes)}: the store was ${formatBytes(bytesBefore)} and is now ${formatBytes(bytesAfter)}.\n`,
  );
}
