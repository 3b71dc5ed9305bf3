/** The options that name a store's replicas. */
import { createRequire } from 'node:module';
import { isAbsolute, relative } from 'node:path';
import type { ConnectionOptions } from 'node:tls';
import { InvalidArgumentError } from '../../format/errors.js';
import { REPLICAS_MAX } from '../../format/limits.js';
import type { PeerSpec } from '../replication/peer.js';
import { checkFolder, checkOptions, invalid } from './arguments.js';

export interface ReplicaOptions {
  /**
   * Up to three: a folder, `settle://host:port`, or `settles://host:port` for TLS. If it is left
   * out, those that the store last had count as down. `[]` gives them up.
   */
  replicas?: readonly (string | URL)[];
  /** What `settledb replica` was given. Default the environment's `SETTLEDB_REPLICA_SECRET`. */
  replicaSecret?: string;
  /** For `tls.connect`, such as `{ ca }`, with every `settles://` replica. */
  replicaTls?: ConnectionOptions;
}

const ADDRESS: string = "a folder, 'settle://host:port' or 'settles://host:port'";
/** Taken as a path, a mistyped address would quietly become a folder on the same disk. */
const LOOKS_REMOTE: RegExp =
  /:\/\/|^\s*settles?:|^[a-z][a-z\d+.-]+:\/|^(?:\/\/)?[^/\\]*:\d+[/\s]*$/i;

export function checkSecret(
  secret: string | undefined = process.env.SETTLEDB_REPLICA_SECRET,
): string {
  if (typeof secret === 'string' && secret !== '') return secret;
  // The value is not shown, in case it is the secret in another form.
  throw new InvalidArgumentError(
    'a replica on the network needs a shared secret, as a string: set SETTLEDB_REPLICA_SECRET, or pass replicaSecret',
  );
}

export function checkReplicas(own: string, options: ReplicaOptions): PeerSpec[] {
  const { replicas = [] } = options;
  if (!Array.isArray(replicas) || replicas.length > REPLICAS_MAX) {
    throw invalid('replicas', `an array of at most ${REPLICAS_MAX}`, replicas);
  }
  const specs = Array.from(replicas, (replica: string | URL) => specOf(replica, options));
  const folders = [own, ...specs.flatMap((spec) => ('folder' in spec ? [spec.folder] : []))];
  const endpoints = specs.flatMap((spec) =>
    'endpoint' in spec ? [`${spec.endpoint.host} ${spec.endpoint.port}`] : [],
  );
  const overlaps = folders.some((a, index) =>
    folders.some((b, other) => index !== other && isWithin(a, b)),
  );
  if (overlaps || new Set(endpoints).size < endpoints.length) {
    throw new InvalidArgumentError(
      'each copy of a store needs a folder or an address of its own, and no folder inside another',
    );
  }
  return specs;
}

function specOf(replica: string | URL, { replicaSecret, replicaTls }: ReplicaOptions): PeerSpec {
  if (typeof replica !== 'string' && !(replica instanceof URL))
    throw invalid('each of replicas', ADDRESS, replica);
  const address = `${replica}`;
  if (!LOOKS_REMOTE.test(address) || (replica instanceof URL && replica.protocol === 'file:')) {
    return { address, folder: checkFolder(replica) };
  }
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (url?.username || url?.password) {
    throw new InvalidArgumentError("a replica's address takes no credentials: pass replicaSecret");
  }
  const isPlain = url !== undefined && /^\/?$/.test(url.pathname + url.search + url.hash);
  if (!isPlain || !/^settles?:$/.test(url.protocol) || !(Number(url.port) > 0)) {
    throw invalid('each of replicas', ADDRESS, address);
  }
  const tls = url.protocol === 'settles:' ? checkTls(replicaTls) : undefined;
  if (tls === undefined && replicaTls !== undefined) {
    throw new InvalidArgumentError(
      `replicaTls is given, but ${address} does not use TLS: write settles://`,
    );
  }
  const endpoint = {
    host: url.hostname.toLowerCase().replace(/^\[|]$/g, ''),
    port: Number(url.port),
    tls,
  };
  return { address, endpoint, secret: checkSecret(replicaSecret) };
}

/** Left to the first connection, a bad option would pass for a replica that is down. */
function checkTls(given: ConnectionOptions | undefined): ConnectionOptions {
  const options = checkOptions(given);
  // Not imported, since it takes longer to load than a small store does to open.
  const tls = createRequire(import.meta.url)('node:tls') as typeof import('node:tls');
  try {
    return { secureContext: tls.createSecureContext(options), ...options };
  } catch (cause) {
    throw new InvalidArgumentError(`replicaTls is not valid: ${(cause as Error).message}`, {
      cause,
    });
  }
}

function isWithin(inner: string, outer: string): boolean {
  const path = relative(outer, inner);
  return !/^\.\.(?:[\\/]|$)/.test(path) && !isAbsolute(path);
}
