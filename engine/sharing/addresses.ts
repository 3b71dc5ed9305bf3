/**
 * Where an owner listens. Anyone may be able to connect there: `handshake.ts` decides who may attach.
 *
 * The first address is not in the folder, since many ways to copy a folder fail at a socket, and a path
 * may be too long for one. It is drawn from the lock file, which each owner writes anew, so only those
 * who can see into the folder can know it beforehand.
 */
import { createHash } from 'node:crypto';
import { closeSync, openSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { LOCK_NAME, SOCKET_NAME } from '../../wal/folder/store-files.js';

/** Versions of Node differ in how they end a shorter abstract name, and would not find each other. */
const ABSTRACT_NAME_BYTES: number = 108;

export interface Address {
  path: string;
  /** The same on both sides. */
  name: string;
  /** Whether it is a file, which an owner that is killed leaves behind. */
  isFile: boolean;
  /** The path is good until this is called. */
  release(): void;
}

/** Undefined if the folder has no lock file. */
export function ownersAddress(folder: string): Address | undefined {
  const lock = statSync(join(folder, LOCK_NAME), { bigint: true, throwIfNoEntry: false });
  if (lock === undefined) return undefined;
  const digest = createHash('sha256')
    .update(`${lock.dev} ${lock.ino} ${lock.mtimeNs}`)
    .digest('hex');
  const name = `settledb-${digest.slice(0, 40)}`;
  const address = { name, isFile: false, release: (): void => undefined };
  if (process.platform === 'linux')
    return { ...address, path: `\0${name}`.padEnd(ABSTRACT_NAME_BYTES, '-') };
  if (process.platform === 'win32') return { ...address, path: `\\\\.\\pipe\\${name}` };
  // Not the user's own temporary folder, which other users and cron jobs would not look in.
  return { ...address, path: `/tmp/${name}.sock`, isFile: true };
}

/** For other containers that have the folder, and cannot reach the first address. Only Linux has one. */
export function addressInFolder(folder: string): Address | undefined {
  if (process.platform !== 'linux') return undefined;
  // The path is short whatever the folder's is, and stays with the folder if that is moved.
  const fd = openSync(folder, 'r');
  const path = `/proc/self/fd/${fd}/${SOCKET_NAME}`;
  return { path, name: SOCKET_NAME, isFile: true, release: () => closeSync(fd) };
}
