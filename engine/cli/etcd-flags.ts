/** How every command that talks to etcd is told to log in and to use TLS. */
import { Option } from 'commander';
import type { EtcdSecurity } from '../cluster/etcd-gateway.js';
import type { ClusterAddress } from '../cluster/registry.js';
import { InvalidArgumentError } from '../index.js';
import { readPem } from './pem-file.js';

export interface EtcdSecurityFlags {
  etcdPasswordFile?: string;
  etcdCa?: string;
  etcdCert?: string;
  etcdKey?: string;
  allowPlainText?: boolean;
}

export interface ClusterFlags extends EtcdSecurityFlags {
  etcd: string;
  cluster: string;
}

export function addressIn(flags: ClusterFlags): ClusterAddress {
  return { etcd: flags.etcd, etcdSecurity: etcdSecurityIn(flags), cluster: flags.cluster };
}

export function etcdSecurityFlags(): Option[] {
  return [
    new Option(
      '--etcd-password-file <file>',
      'the password of SETTLEDB_ETCD_USERNAME (default: SETTLEDB_ETCD_PASSWORD)',
    ),
    new Option('--etcd-ca <file>', "what has signed etcd's certificate, in PEM form"),
    new Option('--etcd-cert <file>', 'a client certificate for etcd'),
    new Option('--etcd-key <file>', "that certificate's private key"),
  ];
}

export function etcdSecurityIn(flags: EtcdSecurityFlags): EtcdSecurity {
  const files = [flags.etcdCa, flags.etcdCert, flags.etcdKey];
  if ((flags.etcdCert === undefined) !== (flags.etcdKey === undefined))
    throw new InvalidArgumentError('--etcd-cert and --etcd-key go together');
  const [ca, cert, key] = files.map((file) => (file === undefined ? undefined : readPem(file)));
  return {
    login: loginIn(flags),
    tls: files.some((file) => file !== undefined) ? { ca, cert, key } : undefined,
    allowPlainText: flags.allowPlainText,
  };
}

/** No flag takes the password itself, since other users can read a process's arguments. */
function loginIn({ etcdPasswordFile: file }: EtcdSecurityFlags): EtcdSecurity['login'] {
  const name = process.env.SETTLEDB_ETCD_USERNAME;
  const password =
    file === undefined ? process.env.SETTLEDB_ETCD_PASSWORD : readPem(file).replace(/\r?\n$/, '');
  if (name && password) return { name, password };
  if (!name && !password && file === undefined) return undefined;
  throw new InvalidArgumentError(
    'a login for etcd needs SETTLEDB_ETCD_USERNAME, and a password in SETTLEDB_ETCD_PASSWORD or --etcd-password-file',
  );
}
