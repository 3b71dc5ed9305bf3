import type { Command } from 'commander';
import type { ShardStatus } from '../../cluster/status.js';
import { addressIn, type ClusterFlags, etcdSecurityFlags } from '../etcd-flags.js';
import { CLUSTER_FLAG, DEFAULT_CLUSTER, ETCD_FLAG } from '../listening.js';
import { print, printError } from '../output.js';
import { readPem } from '../pem-file.js';
import { formatReport } from '../report.js';
import { defineBackup, defineRestore } from './cluster-backup.js';
import { defineForceOpen } from './cluster-force-open.js';

interface RepairFlags extends ClusterFlags {
  without?: string;
}

interface StatusFlags extends ClusterFlags {
  tlsCa?: string;
  json?: boolean;
}

export function registerCluster(program: Command): void {
  const group = program
    .command('cluster')
    .summary('look at a cluster of servers, back it up, or recover it');
  const command = (name: string): Command => {
    const added = group
      .command(name)
      .requiredOption(ETCD_FLAG, "etcd's address, or several with commas between them")
      .option(CLUSTER_FLAG, "the cluster's name", DEFAULT_CLUSTER);
    for (const option of etcdSecurityFlags()) added.addOption(option);
    return added.option('--allow-plain-text', "send etcd's password over HTTP beyond loopback");
  };
  command('status')
    .summary("print a cluster's nodes, their shares and their lag")
    .description(
      "Print a cluster's nodes, their shares and their lag. The lag comes from the nodes " +
        'themselves, which need the login in SETTLEDB_USERNAME and SETTLEDB_PASSWORD.',
    )
    .option('--tls-ca <file>', "what has signed the nodes' certificates, in PEM form")
    .option('--json', 'print JSON')
    .action(printStatus);
  command('repair')
    .summary("bring a restored etcd up to date with a node's folder")
    .description(
      "Bring a restored etcd up to date with a node's folder. Stop every node, run this on " +
        "each one's folder in any order, and start them again.",
    )
    .argument('<dir>', "the node's folder")
    .option('--without <ids>', 'nodes whose folders are gone for good, with commas between them')
    .action(repair);
  defineForceOpen(command('force-open'));
  defineBackup(command('backup'));
  defineRestore(command('restore'));
}

async function repair(dir: string, flags: RepairFlags): Promise<void> {
  const { repairEtcd } = await import('../../cluster/repair-etcd.js');
  const options = {
    ...addressIn(flags),
    without: flags.without?.split(',') ?? [],
    report: printError,
  };
  const awaited = (await repairEtcd(dir, options)).map(({ id, address }) => `${id} at ${address}`);
  const next =
    awaited.length === 0
      ? 'If any other node has joined since the backup, run this on its folder too. Then start the nodes.'
      : `Run this on the folder of node ${awaited.join(' and of node ')} too.`;
  await print(`etcd is up to date with ${dir}. ${next}\n`);
}

async function printStatus(flags: StatusFlags): Promise<void> {
  const { tlsCa, json } = flags;
  const { clusterStatus } = await import('../../cluster/status.js');
  const { checkServeOptions } = await import('../../server/options.js');
  const hasLogin = Boolean(process.env.SETTLEDB_USERNAME || process.env.SETTLEDB_PASSWORD);
  const status = await clusterStatus({
    ...addressIn(flags),
    credentials: hasLogin ? checkServeOptions({ allowWeakPassword: true }).credentials : undefined,
    trusted: tlsCa && readPem(tlsCa),
    report: printError,
  });
  if (!hasLogin)
    printError('to see documents and lag, set SETTLEDB_USERNAME and SETTLEDB_PASSWORD');
  if (json) return print(`${JSON.stringify(status)}\n`);
  const report = { ...status, shards: status.shards.map(shardRow) };
  // A table has a column for every field that any row has, even an undefined one.
  await print(formatReport(JSON.parse(JSON.stringify(report))));
}

function shardRow(shard: ShardStatus): object {
  const { vbuckets, waitsFor } = shard;
  return {
    ...shard,
    vbuckets: `${vbuckets.first}-${vbuckets.last}`,
    waitsFor: waitsFor && `${waitsFor.count} of ${waitsFor.nodes.join(', ')}`,
  };
}
