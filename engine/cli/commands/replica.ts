import type { Command } from 'commander';
import type { Hello } from '../../../format/replication.js';
import { typedError } from '../../../wal/io/disk.js';
import { checkFolder } from '../../api/arguments.js';
import { checkStoreOptions } from '../../api/open.js';
import { checkSecret } from '../../api/replica-options.js';
import { InvalidArgumentError, ReplicationError } from '../../index.js';
import { ReplicaNode } from '../../replication/replica-node.js';
import { nodeRuntime } from '../../runtime/node-runtime.js';
import { checkPlainTextHost, checkSecretLength } from '../../server/exposure.js';
import { messageOf } from '../errors.js';
import { stopRequested } from '../interruption.js';
import { type ExposureFlags, parsePort, readTls, type TlsFiles } from '../listening.js';
import { announceMigration, showingMigration } from '../migration-progress.js';
import { print, printError } from '../output.js';

interface ReplicaOptions extends TlsFiles, ExposureFlags {
  host: string;
  port: number;
}

export function registerReplica(program: Command): void {
  program
    .command('replica')
    .summary('keep a copy of a store that another process has open')
    .description(
      'Serve a folder as a replica, for a store that is opened with its address in "replicas". ' +
        'Both sides need the same secret, which this one reads from SETTLEDB_REPLICA_SECRET.',
    )
    .argument('<dir>', 'a new or empty folder, or an earlier copy of the same store')
    .requiredOption('--port <number>', 'the port to listen on, or 0 for any', parsePort)
    .option('--host <address>', 'the address to listen on', '127.0.0.1')
    .option('--tls-cert <file>', 'serve TLS with this certificate, in PEM form')
    .option('--tls-key <file>', "the certificate's private key")
    .option('--allow-plain-text', 'listen without TLS on an address that is not loopback')
    .option('--allow-weak-password', 'take a secret of fewer than 12 characters')
    .action(serveReplica);
}

async function serveReplica(dir: string, { host, port, ...flags }: ReplicaOptions): Promise<void> {
  const secret = checkSecret();
  // Node reads an empty host as every address.
  if (host === '') throw new InvalidArgumentError('--host must not be empty');
  const tls = readTls(flags);
  if (!flags.allowWeakPassword)
    checkSecretLength('SETTLEDB_REPLICA_SECRET', secret, '--allow-weak-password');
  if (!flags.allowPlainText && tls === undefined) checkPlainTextHost(host, '--allow-plain-text');
  const store = checkStoreOptions({ onError: (error) => printError(error.message) });
  const onEvent = eventPrinter();
  const node = new ReplicaNode(nodeRuntime(), checkFolder(dir), { secret, store, onEvent });
  try {
    await showingMigration(async (onMigration) => {
      store.onMigration = onMigration;
      await node.prepare().catch((error: unknown) => Promise.reject(typedError(error)));
    });
    // A copy that was active is opened only when its successor calls.
    store.onMigration = announceMigration;
    const { listen } = await import('../../replication/tcp.js');
    const server = await listen(host, port, tls, (wire) => node.serve(wire), onEvent).catch(
      (cause: unknown) => {
        throw new ReplicationError(`cannot listen on ${host} port ${port}: ${messageOf(cause)}`, {
          cause,
        });
      },
    );
    const stopped = stopRequested();
    const { address, family, port: bound } = server.address;
    await print(
      `Listening on ${tls ? 'settles' : 'settle'}://${family === 'IPv6' ? `[${address}]` : address}:${bound}\n`,
    );
    await stopped;
    server.close();
  } finally {
    await node.close();
  }
}

/** A caller that is refused tries again every second, so a repeat is not printed. */
function eventPrinter(): (event: Error | Hello) => void {
  let last = '';
  return (event) => {
    const text =
      event instanceof Error
        ? `connection ended: ${event.message}`
        : `following store ${event.storeId} at epoch ${event.epoch}`;
    if (text !== last) printError(text);
    last = text;
  };
}
