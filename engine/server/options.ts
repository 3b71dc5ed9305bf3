import type { TlsOptions } from 'node:tls';
import { InvalidArgumentError } from '../../format/errors.js';
import { TIMER_MS_MAX } from '../../wal/io/clock.js';
import { checkBoolean, checkInteger, invalid } from '../api/arguments.js';
import { type NamesOf, type OptionsCheck, optionsCheck } from '../api/option-names.js';
import { Credentials } from './credentials.js';
import { checkPlainTextHost, checkSecretLength } from './exposure.js';
import { CONNECTION_BYTES, SHARED_BYTES_DEFAULT, SHARED_BYTES_MIN } from './memory/budget.js';

export interface ServeOptions {
  /** The address to listen on. Default 127.0.0.1. */
  host?: string;
  /** For the SDKs, or 0 for any. Default 11210. */
  port?: number;
  /** For REST, `/health` and `/metrics`, or 0 for any. Default 8091. */
  adminPort?: number;
  /** What clients call the bucket. Default `'default'`. */
  bucketName?: string;
  /** Default the environment's `SETTLEDB_USERNAME`. */
  username?: string;
  /** Default the environment's `SETTLEDB_PASSWORD`. */
  password?: string;
  /** For `tls.createServer`, such as `{ cert, key }`. Both ports then speak only TLS. */
  tls?: TlsOptions;
  /** Serves an address that is not loopback without `tls`. Default false. */
  allowPlainText?: boolean;
  /** Takes a password of fewer than 12 characters. Default false. */
  allowWeakPassword?: boolean;
  /** Lets a client remove every document at once. Default false. */
  enableFlush?: boolean;
  /** The most that each port keeps open. Default 1024. */
  maxConnections?: number;
  /** Bytes for all requests and replies together. Default 256 MiB, and 256 KiB for each of `maxConnections`. */
  memoryBudget?: number;
  /** Milliseconds of silence after which a connection is closed. Default 5 minutes. */
  idleTimeout?: number;
}

type CheckedAway = 'username' | 'password' | 'tls' | 'allowPlainText' | 'allowWeakPassword';

export interface Settings extends Required<Omit<ServeOptions, CheckedAway>> {
  credentials: Credentials;
  tls: TlsOptions | undefined;
}

const PORT_MAX: number = 0xffff;
const CONNECTIONS_MAX: number = 2 ** 32;
const CREDENTIAL_BYTES_MAX: number = 256;
const BUCKET_NAME: RegExp = /^[\w%-][\w.%-]{0,99}$/;

const checkNames: OptionsCheck = optionsCheck('serve', {
  host: true,
  port: true,
  adminPort: true,
  bucketName: true,
  username: true,
  password: true,
  tls: true,
  allowPlainText: true,
  allowWeakPassword: true,
  enableFlush: true,
  memoryBudget: true,
  maxConnections: true,
  idleTimeout: true,
} satisfies NamesOf<ServeOptions>);

export function checkServeOptions(options: ServeOptions | undefined): Settings {
  const {
    host = '127.0.0.1',
    port = 11210,
    adminPort = 8091,
    bucketName = 'default',
    username = process.env.SETTLEDB_USERNAME,
    password = process.env.SETTLEDB_PASSWORD,
    tls,
    allowPlainText,
    allowWeakPassword,
    enableFlush,
    memoryBudget,
    maxConnections = 1024,
    idleTimeout = 5 * 60_000,
  } = checkNames(options);
  // Node reads an empty host as every address.
  if (typeof host !== 'string' || host === '') throw invalid('host', 'an address', host);
  if (typeof bucketName !== 'string' || !BUCKET_NAME.test(bucketName)) {
    const expected = '1 to 100 of A-Z a-z 0-9 _ - % and ., not starting with a dot';
    throw invalid("the bucket's name", expected, bucketName);
  }
  const credentials = new Credentials(
    checkCredential('username', username),
    checkCredential('password', password),
  );
  // HTTP cannot carry a colon, and the SDK aborts its process on a name that is not ASCII.
  if (/[^ -~]|:/.test(username!)) {
    throw new InvalidArgumentError('the username must be ASCII, with no colon');
  }
  if (!checkBoolean('allowWeakPassword', allowWeakPassword, false))
    checkSecretLength('the password', password!, '--allow-weak-password (allowWeakPassword)');
  if (!checkBoolean('allowPlainText', allowPlainText, false) && tls === undefined)
    checkPlainTextHost(host, '--allow-plain-text (allowPlainText)');
  const connections = Math.min(
    CONNECTIONS_MAX,
    checkInteger('maxConnections', maxConnections, 1, Number.MAX_SAFE_INTEGER),
  );
  return {
    host,
    port: checkInteger('port', port, 0, PORT_MAX),
    adminPort: checkInteger('adminPort', adminPort, 0, PORT_MAX),
    bucketName,
    credentials,
    tls: checkTls(tls),
    enableFlush: checkBoolean('enableFlush', enableFlush, false),
    maxConnections: connections,
    memoryBudget: checkMemoryBudget(memoryBudget, connections),
    idleTimeout: checkInteger('idleTimeout', idleTimeout, 1, TIMER_MS_MAX),
  };
}

function checkMemoryBudget(given: number | undefined, connections: number): number {
  const reserved = connections * CONNECTION_BYTES;
  if (given === undefined) return reserved + SHARED_BYTES_DEFAULT;
  const least = reserved + SHARED_BYTES_MIN;
  if (checkInteger('memoryBudget', given, 1, Number.MAX_SAFE_INTEGER) >= least) return given;
  throw new InvalidArgumentError(
    `a memory budget of ${given} bytes is too small for ${connections} connections, which need ${Math.ceil(least / 2 ** 20)} MiB: raise --memory-budget (memoryBudget), or lower --max-connections (maxConnections)`,
  );
}

/** No message shows the value. */
function checkCredential(name: 'username' | 'password', value: string | undefined): string {
  if (typeof value !== 'string' || value === '') {
    throw new InvalidArgumentError(
      `the server needs a ${name}, as a string: set SETTLEDB_${name.toUpperCase()}, or pass ${name} to serve`,
    );
  }
  if (Buffer.byteLength(value) <= CREDENTIAL_BYTES_MAX && !/\p{Cc}/u.test(value)) return value;
  throw new InvalidArgumentError(
    `the ${name} may have at most ${CREDENTIAL_BYTES_MAX} bytes, and no line break or other control character`,
  );
}

/** Without a certificate Node would listen all the same, and fail every handshake. */
function checkTls(tls: TlsOptions | undefined): TlsOptions | undefined {
  if (tls === undefined || (tls?.cert && tls.key) || tls?.pfx || tls?.SNICallback) return tls;
  throw new InvalidArgumentError('tls must have cert and key, or pfx, or SNICallback');
}
