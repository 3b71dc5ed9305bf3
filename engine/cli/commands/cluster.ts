import type { Command } from 'commander';
import type { ShardStatus } from '../../cluster/status.js';
import { CLUSTER_FLAG, DEFAULT_CLUSTER, ETCD_FLAG } from '../listening.js';
import { print, printError } from '../output.js';
import { readPem } from '../pem-file.js';
import { formatReport } from '../report.js';

interface ClusterFlags {
  etcd: string;
  cluster: string;
}

interface RepairFlags extends ClusterFlags {
  without?: string;
}

interface StatusFlags extends ClusterFlags {
  tlsCa?: string;
  json?: boolean;
}

export function registerCluster(program: Command): void {
  const group = program.command('cluster').summary('look at a cluster of servers, or recover one');
  const command = (name: string): Command =>
    group
      .command(name)
      .requiredOption(ETCD_FLAG, "etcd's address, or several with commas between them")
      .option(CLUSTER_FLAG, "the cluster's name", DEFAULT_CLUSTER);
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
  command('force-open')
    .summary('open unavailable shards from the copies that are running')
    .description(
      'Open unavailable shards from the copies that are running. Acknowledged writes that ' +
        'none of those copies has are lost, so first start every node that can be started.',
    )
    .action(openByForce);
}

async function repair(dir: string, { etcd, cluster, without }: RepairFlags): Promise<void> {
  const { repairEtcd } = await import('../../cluster/repair-etcd.js');
  const options = { etcd, cluster, without: without?.split(',') ?? [], report: printError };
  const awaited = (await repairEtcd(dir, options)).map(({ id, address }) => `${id} at ${address}`);
  const next =
    awaited.length === 0
      ? 'If any other node has joined since the backup, run this on its folder too. Then start the nodes.'
      : `Run this on the folder of node ${awaited.join(' and of node ')} too.`;
  await print(`etcd is up to date with ${dir}. ${next}\n`);
}

async function openByForce({ etcd, cluster }: ClusterFlags): Promise<void> {
  const { forceOpen } = await import('../../cluster/force-open.js');
  const { ClusterError } = await import('../../cluster/errors.js');
  const { shardNames } = await import('../../cluster/view.js');
  const { opened, withoutCopy } = await forceOpen(etcd, cluster);
  if (opened.length > 0)
    await print(`Opening ${shardNames(opened)}, without any writes that only other copies have.\n`);
  if (withoutCopy.length > 0)
    throw new ClusterError(`no running node has a usable copy of ${shardNames(withoutCopy)}`);
  if (opened.length === 0) await print('No shard is unavailable.\n');
}

async function printStatus({ etcd, cluster, tlsCa, json }: StatusFlags): Promise<void> {
  const { clusterStatus } = await import('../../cluster/status.js');
  const { checkServeOptions } = await import('../../server/options.js');
  const hasLogin = Boolean(process.env.SETTLEDB_USERNAME || process.env.SETTLEDB_PASSWORD);
  const status = await clusterStatus({
    etcd,
    cluster,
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
