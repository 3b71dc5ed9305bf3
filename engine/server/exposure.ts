/** What a process that listens must be told to allow: plain text on a network, and a short secret. */
import { BlockList, isIP } from 'node:net';
import { InvalidArgumentError } from '../../format/errors.js';

const SECRET_LENGTH_MIN: number = 12;

/** No other name counts, since what it stands for can change after the check. */
export function isLoopback(host: string): boolean {
  const version = isIP(host);
  if (version === 0) return host.toLowerCase() === 'localhost';
  const loopback = new BlockList();
  loopback.addSubnet('127.0.0.0', 8);
  loopback.addAddress('::1', 'ipv6');
  return loopback.check(host, version === 4 ? 'ipv4' : 'ipv6');
}

/** For a port without TLS. `optOut` names what allows it. */
export function checkPlainTextHost(host: string, optOut: string): void {
  if (isLoopback(host)) return;
  throw new InvalidArgumentError(
    `${host} is not a loopback address, so anyone on its network could read the traffic: use TLS (--tls-cert and --tls-key), or allow plain text with ${optOut}`,
  );
}

/** No message shows the secret or its length. */
export function checkSecretLength(what: string, secret: string, optOut: string): void {
  if ([...secret].length >= SECRET_LENGTH_MIN) return;
  throw new InvalidArgumentError(
    `${what} has fewer than ${SECRET_LENGTH_MIN} characters, so it could be guessed: use a long random one, or allow it with ${optOut}`,
  );
}
