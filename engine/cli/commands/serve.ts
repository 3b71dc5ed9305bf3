import { once } from 'node:events';
import type { Command } from 'commander';
import { open } from '../../index.js';
import type { ServeOptions } from '../../server/index.js';
import { STOP_SIGNALS } from '../interruption.js';
import { parsePort, readTls, type TlsFiles, wholeNumber } from '../listening.js';
import { print, printError } from '../output.js';

interface ServeFlags extends TlsFiles {
  host: string;
  port: number;
  adminPort: number;
  bucket: string;
  enableFlush?: boolean;
  maxConnections: number;
  idleTimeout: number;
}

export function registerServe(program: Command): void {
  program
    .command('serve')
    .summary('serve a store to the Couchbase SDKs')
    .description(
      'Serve a store to the Couchbase SDKs, until SIGTERM or Ctrl-C. Clients log in with the ' +
        'name and password in SETTLEDB_USERNAME and SETTLEDB_PASSWORD, which must both be set.',
    )
    .argument('<dir>', 'the store, which is created if it is missing')
    .option('--host <address>', 'the address to listen on', '127.0.0.1')
    .option('--port <number>', 'the port for the SDKs, or 0 for any', parsePort, 11210)
    .option('--admin-port <number>', 'the port for REST, /health and /metrics', parsePort, 8091)
    .option('--bucket <name>', 'what clients call the bucket', 'default')
    .option('--enable-flush', 'let a client remove every document at once')
    .option('--tls-cert <file>', 'serve TLS on both ports with this certificate, in PEM form')
    .option('--tls-key <file>', "the certificate's private key")
    .option('--max-connections <count>', 'the most on each port', wholeNumber(1, 1e6), 1024)
    .option('--idle-timeout <seconds>', 'close a silent connection after', wholeNumber(1, 1e6), 300)
    .action(serveStore);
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
    idleTimeout: 1000 * flags.idleTimeout,
    tls: readTls(flags),
  };
  // Before the store is created.
  checkServeOptions(options);
  const bucket = await open(dir, { onError: (error) => printError(error.message) });
  try {
    const server = await serve(bucket, options);
    const stopped = Promise.race(STOP_SIGNALS.map((name) => once(process, name)));
    await print(
      `Serving bucket "${flags.bucket}" on ${server.connectionString} and ${server.adminUrl}\n`,
    );
    await stopped;
    await server.close();
  } finally {
    await bucket.close();
  }
}
