import type { Command } from 'commander';
import { REPLICAS_MAX } from '../../../format/limits.js';
import { InvalidArgumentError, open } from '../../index.js';
import type { ServeOptions, Server } from '../../server/index.js';
import type { Settings } from '../../server/options.js';
import { etcdSecurityFlags, type EtcdSecurityFlags, etcdSecurityIn } from '../etcd-flags.js';
import { stopRequested } from '../interruption.js';
import {
  CLUSTER_FLAG,
  DEFAULT_CLUSTER,
  ETCD_FLAG,
  type ExposureFlags,
  parseBytes,
  parsePort,
  readTls,
  type TlsFiles,
  wholeNumber,
} from '../listening.js';
import { showingMigration } from '../migration-progress.js';
import { print, printError } from '../output.js';
import { readPem } from '../pem-file.js';
import { openOptionsIn, storeFlags } from '../store-flags.js';

interface ClusterFlags extends EtcdSecurityFlags {
  cluster?: string;
  replicas?: number;
  peerPort?: number;
  advertiseHost?: string;
  tlsCa?: string;
}

const CLUSTER_FLAGS: readonly (keyof ClusterFlags)[] = [
  'cluster',
  'replicas',
  'peerPort',
  'advertiseHost',
  'tlsCa',
  'etcdPasswordFile',
  'etcdCa',
  'etcdCert',
  'etcdKey',
];

interface ServeFlags extends TlsFiles, ExposureFlags, ClusterFlags {
  etcd?: string;
  host: string;
  port: number;
  adminPort: number;
  bucket: string;
  enableFlush?: boolean;
  maxConnections: number;
  memoryBudget?: number;
  idleTimeout: number;
}

export function registerServe(program: Command): void {
  const command = program
    .command('serve')
    .summary('serve a store to the Couchbase SDKs')
    .description(
      'Serve a store to the Couchbase SDKs, until SIGTERM or Ctrl-C. Clients log in with the ' +
        'name and password in SETTLEDB_USERNAME and SETTLEDB_PASSWORD, which must both be set.',
    )
    .argument('<dir>', "the store, or with --etcd the node's folder; created if it is missing")
    .option('--host <address>', 'the address to listen on', '127.0.0.1')
    .option('--port <number>', 'the port for the SDKs, or 0 for any', parsePort, 11210)
    .option('--admin-port <number>', 'the port for REST, /health and /metrics', parsePort, 8091)
    .option('--bucket <name>', 'what clients call the bucket', 'default')
    .option('--enable-flush', 'let a client remove every document at once')
    .option('--tls-cert <file>', 'serve TLS on both ports with this certificate, in PEM form')
    .option('--tls-key <file>', "the certificate's private key")
    .option('--allow-plain-text', 'do without TLS on an address that is not loopback')
    .option('--allow-weak-password', 'take a password of fewer than 12 characters')
    .option(
      '--memory-budget <size>',
      'for all requests and replies (default: 256MiB, and 256KiB a connection)',
      parseBytes,
    )
    .option('--max-connections <count>', 'the most on each port', wholeNumber(1, 1e6), 1024)
    .option('--idle-timeout <seconds>', 'close a silent connection after', wholeNumber(1, 1e6), 300)
    .optionsGroup('For the store:');
  for (const option of storeFlags()) command.addOption(option);
  command
    .optionsGroup('As a node of a cluster:')
    .option(ETCD_FLAG, "etcd's address, or several with commas between them")
    .option(CLUSTER_FLAG, `the cluster to join or create (default: "${DEFAULT_CLUSTER}")`)
    .option(
      '--replicas <count>',
      "of each vBucket (default: the cluster's, or 2 in a new one)",
      wholeNumber(0, REPLICAS_MAX),
    )
    .option('--peer-port <number>', 'the port for the other nodes (default: any)', parsePort)
    .option(
      '--advertise-host <address>',
      'where clients and other nodes reach this one (default: --host)',
    )
    .option('--tls-ca <file>', "what has signed the nodes' certificates (default: --tls-cert)")
    .action(serveStore);
  for (const option of etcdSecurityFlags()) command.addOption(option);
}

async function serveStore(dir: string, flags: ServeFlags): Promise<void> {
  // No other command needs HTTP or TLS, which are slow to load.
  const { serve } = await import('../../server/index.js');
  const { checkServeOptions } = await import('../../server/options.js');
  const { host, port, adminPort, enableFlush, maxConnections } = flags;
  const options: ServeOptions = {
    host,
    port,
    adminPort,
    bucketName: flags.bucket,
    enableFlush,
    maxConnections,
    memoryBudget: flags.memoryBudget,
    allowPlainText: flags.allowPlainText,
    allowWeakPassword: flags.allowWeakPassword,
    idleTimeout: 1000 * flags.idleTimeout,
    tls: readTls(flags),
  };
  // Before the store is created.
  const settings = checkServeOptions(options);
  if (flags.etcd !== undefined) return serveAsNode(dir, flags.etcd, flags, settings);
  const stray = CLUSTER_FLAGS.find((name) => flags[name] !== undefined);
  if (stray !== undefined) {
    throw new InvalidArgumentError(
      `--${stray.replace(/[A-Z]/g, '-$&').toLowerCase()} needs --etcd`,
    );
  }
  const store = openOptionsIn(flags);
  const bucket = await showingMigration((onMigration) =>
    open(dir, { ...store, onError: (error) => printError(error.message), onMigration }),
  );
  try {
    await serveUntilStopped(await serve(bucket, options), `bucket "${flags.bucket}"`);
  } finally {
    await bucket.close();
  }
}

async function serveAsNode(
  dir: string,
  etcd: string,
  flags: ServeFlags,
  settings: Settings,
): Promise<void> {
  const { serveNode } = await import('../../cluster/serve-node.js');
  const {
    cluster = DEFAULT_CLUSTER,
    replicas,
    peerPort = 0,
    advertiseHost,
    tlsCa = flags.tlsCert,
  } = flags;
  if (tlsCa !== undefined && settings.tls === undefined)
    throw new InvalidArgumentError('--tls-ca needs --tls-cert and --tls-key');
  const trusted = tlsCa && readPem(tlsCa);
  const node = await serveNode(dir, settings, {
    etcd,
    etcdSecurity: etcdSecurityIn(flags),
    cluster,
    replicas,
    peerPort,
    advertiseHost,
    trusted,
    store: openOptionsIn(flags),
    report: printError,
  });
  await serveUntilStopped(
    node,
    `bucket "${flags.bucket}" as node ${node.id} of cluster "${cluster}"`,
    node.lost,
  );
}

async function serveUntilStopped(
  server: Server,
  what: string,
  lost?: Promise<Error>,
): Promise<void> {
  try {
    const stopped = stopRequested();
    await print(`Serving ${what} on ${server.connectionString} and ${server.adminUrl}\n`);
    const reason = await Promise.race([stopped, ...(lost ? [lost] : [])]);
    if (reason instanceof Error) throw reason;
  } finally {
    await server.close();
  }
}
