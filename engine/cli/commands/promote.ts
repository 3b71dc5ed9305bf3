import type { Command } from 'commander';
import { promote } from '../../index.js';
import { showingMigration } from '../migration-progress.js';
import { formatCount, print, printable, printError } from '../output.js';
import { readPem } from '../pem-file.js';

export function registerPromote(program: Command): void {
  program
    .command('promote')
    .summary('make a replica the active copy')
    .description(
      'Make a replica the active copy of its store. Stop its "settledb replica" first. Name the ' +
        'other copies: they are fenced against the old active copy, and their newer writes are taken.',
    )
    .argument('<dir>', "the replica's folder")
    .option(
      '--replica <address...>',
      'another copy: a folder, settle://host:port or settles://host:port',
    )
    .option('--force', 'go ahead with fewer than half of the copies, which may lose writes')
    .option('--tls-ca <file>', 'trust this certificate, in PEM form, for settles://')
    .action(promoteReplica);
}

async function promoteReplica(
  dir: string,
  { replica, force, tlsCa }: { replica?: string[]; force?: boolean; tlsCa?: string },
): Promise<void> {
  const bucket = await showingMigration((onMigration) =>
    promote(dir, {
      replicas: replica,
      force,
      replicaTls: tlsCa === undefined ? undefined : { ca: readPem(tlsCa) },
      cacheBytes: 0,
      onError: (error) => printError(`warning: ${error.message}`),
      onMigration,
    }),
  );
  const { documents } = bucket.stats();
  await bucket.close();
  await print(
    `${printable(dir)} is now the active copy, with ${formatCount(documents, 'document')}.\n`,
  );
}
