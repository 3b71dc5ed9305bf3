import type { Command } from 'commander';
import type { ShardStatus } from '../../cluster/status.js';
import { CLUSTER_FLAG, DEFAULT_CLUSTER, ETCD_FLAG } from '../listening.js';
import { print, printError } from '../output.js';
import { readPem } from '../pem-file.js';
import { formatReport } from '../report.js';

interface StatusFlags {
  etcd: string;
  cluster: string;
  tlsCa?: string;
  json?: boolean;
}

export function registerCluster(program: Command): void {
  program
    .command('cluster')
    .summary('look at a cluster of servers')
    .command('status')
    .summary("print a cluster's nodes, their shares and their lag")
    .description(
      "Print a cluster's nodes, their shares and their lag. The lag comes from the nodes " +
        'themselves, which need the login in SETTLEDB_USERNAME and SETTLEDB_PASSWORD.',
    )
    .requiredOption(ETCD_FLAG, "etcd's address, or several with commas between them")
    .option(CLUSTER_FLAG, "the cluster's name", DEFAULT_CLUSTER)
    .option('--tls-ca <file>', "what has signed the nodes' certificates, in PEM form")
    .option('--json', 'print JSON')
    .action(printStatus);
}

async function printStatus({ etcd, cluster, tlsCa, json }: StatusFlags): Promise<void> {
  const { clusterStatus } = await import('../../cluster/status.js');
  const { checkServeOptions } = await import('../../server/options.js');
  const hasLogin = Boolean(process.env.SETTLEDB_USERNAME || process.env.SETTLEDB_PASSWORD);
  const status = await clusterStatus({
    etcd,
    cluster,
    credentials: hasLogin ? checkServeOptions({}).credentials : undefined,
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
