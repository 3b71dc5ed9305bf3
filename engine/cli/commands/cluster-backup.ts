/** `settledb cluster backup` and `settledb cluster restore`. */
import type { Command } from 'commander';
import { REPLICAS_MAX } from '../../../format/limits.js';
import { InvalidArgumentError } from '../../index.js';
import { addressIn, type ClusterFlags } from '../etcd-flags.js';
import { interruptible } from '../interruption.js';
import { wholeNumber } from '../listening.js';
import { modeOption } from '../mode-option.js';
import { formatBytes, formatCount, formatNumber, print, printable, printError } from '../output.js';
import { readPem } from '../pem-file.js';
import { isWithin } from '../real-path.js';
import { openOptionsIn, settingFlags } from '../store-flags.js';

interface BackupFlags extends ClusterFlags {
  tlsCa?: string;
  mode?: number;
  json?: boolean;
}

interface RestoreFlags extends ClusterFlags {
  replicas?: number;
  tls?: boolean;
  mode?: number;
  json?: boolean;
}

export function defineBackup(command: Command): void {
  command
    .summary('copy a running cluster to a new folder')
    .description(
      'Copy every shard of a running cluster to a folder on this machine, with every write that ' +
        'was acknowledged before. It needs the login in SETTLEDB_USERNAME and SETTLEDB_PASSWORD.',
    )
    .argument('<target>', 'a new or empty folder')
    .option('--tls-ca <file>', "what has signed the nodes' certificates, in PEM form")
    .addOption(modeOption())
    .option('--json', 'print JSON, with sizes in bytes')
    .action(backUp);
}

export function defineRestore(command: Command): void {
  command
    .summary('make a new cluster from a backup')
    .description(
      'Check every record of a backup, copy it to the folder of a first node, and create a ' +
        'cluster in etcd that has those shards. Then start that node, and others on empty folders.',
    )
    .argument('<backup>', "the backup's folder")
    .argument('<dir>', 'a new or empty folder for the first node')
    .addOption(modeOption())
    .option('--json', 'print JSON')
    .optionsGroup('To differ from the cluster that was backed up:')
    .option('--replicas <count>', 'of each vBucket', wholeNumber(0, REPLICAS_MAX))
    .option('--tls', 'the nodes are to use TLS')
    .option('--no-tls', 'the nodes are not to use TLS')
    .action(restore);
  for (const option of settingFlags()) command.addOption(option);
}

async function backUp(target: string, flags: BackupFlags): Promise<void> {
  const { backUpCluster } = await import('../../cluster/backup/back-up-cluster.js');
  const { checkServeOptions } = await import('../../server/options.js');
  const options = {
    ...addressIn(flags),
    credentials: checkServeOptions({ allowWeakPassword: true }).credentials,
    trusted: flags.tlsCa && readPem(flags.tlsCa),
    mode: flags.mode,
    report: printError,
  };
  const result = await interruptible((signal) => backUpCluster(target, { ...options, signal }));
  await print(
    flags.json
      ? `${JSON.stringify(result)}\n`
      : `Backed up ${formatBytes(result.copiedBytes)} to ${printable(target)}. Its shards are from within ${formatNumber(result.spreadMs)} ms of each other.\n`,
  );
}

async function restore(backup: string, dir: string, flags: RestoreFlags): Promise<void> {
  const { restoreCluster } = await import('../../cluster/backup/restore-cluster.js');
  const { storeSettingsIn } = await import('../../cluster/shard-options.js');
  if (isWithin(dir, backup))
    throw new InvalidArgumentError(`${dir} is the backup or lies inside it`);
  const { replicas, tls, mode } = flags;
  const changes = { replicas, tls, store: storeSettingsIn(openOptionsIn(flags)) };
  const options = { ...addressIn(flags), changes, mode, report: printError };
  const result = await interruptible((signal) =>
    restoreCluster(backup, dir, { ...options, signal }),
  );
  await print(
    flags.json
      ? `${JSON.stringify(result)}\n`
      : `Restored ${formatCount(result.documents, 'document')} as of ${new Date(result.startedAt).toISOString()} to the new cluster "${flags.cluster}". Start a node on ${printable(dir)}, and the others on empty folders.\n`,
  );
}
