/** What the commands that listen on a port share. */
import { InvalidArgumentError as BadOptionError } from 'commander';
import { InvalidArgumentError } from '../index.js';
import { readPem } from './pem-file.js';

export interface TlsFiles {
  tlsCert?: string;
  tlsKey?: string;
}

export interface ExposureFlags {
  allowPlainText?: boolean;
  allowWeakPassword?: boolean;
}

export const ETCD_FLAG: string = '--etcd <url>';
export const CLUSTER_FLAG: string = '--cluster <name>';
export const DEFAULT_CLUSTER: string = 'default';

export function wholeNumber(min: number, max: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new BadOptionError(`It must be a number from ${min} to ${max}.`);
  };
}

export const parsePort: (text: string) => number = wholeNumber(0, 0xffff);

const UNIT_BYTES: Record<string, number> = { '': 1, k: 2 ** 10, m: 2 ** 20, g: 2 ** 30 };

export function parseBytes(text: string): number {
  const [, amount, unit = ''] =
    /^(\d+(?:\.\d+)?)(?:([kmg])(?:ib)?)?$/.exec(text.toLowerCase()) ?? [];
  if (amount !== undefined) return Math.round(Number(amount) * UNIT_BYTES[unit]!);
  throw new BadOptionError(
    'It must be a number of bytes, or a size such as 64KiB, 512MiB or 2GiB.',
  );
}

export function readTls({ tlsCert, tlsKey }: TlsFiles): { cert: string; key: string } | undefined {
  if ((tlsCert === undefined) !== (tlsKey === undefined)) {
    throw new InvalidArgumentError('--tls-cert and --tls-key go together');
  }
  return tlsCert === undefined ? undefined : { cert: readPem(tlsCert), key: readPem(tlsKey!) };
}
