/** Where an export goes. A file appears whole or not at all, so a failure spares the last one. */
import type { Stats } from 'node:fs';
import { open, realpath, rename, rm, stat, writeFile, type FileHandle } from 'node:fs/promises';
import { basename, dirname, join, sep } from 'node:path';
import { errnoOf } from '../../wal/io/disk.js';
import { nodeDisk } from '../../wal/io/node-disk.js';
import { CouchbaseError, InvalidArgumentError } from '../index.js';
import { FileError } from './errors.js';
import { interruptible } from './interruption.js';
import { isClosedPipe } from './output.js';

const PRIVATE_MODE: number = 0o600;
const PERMISSION_BITS: number = 0o777;
/** What `chmod` and `chown` give where the user or the file system does not allow the change. */
const NOT_ALLOWED: readonly unknown[] = ['EPERM', 'EINVAL', 'ENOTSUP', 'ENOSYS'];

/** Without `mode`, a new file is private and one that is replaced keeps its permissions. */
export async function writeExportFile(
  file: string,
  storeDir: string,
  text: AsyncIterable<string>,
  mode?: number,
): Promise<void> {
  try {
    const existing = await stat(file).catch(() => undefined);
    // A device or a named pipe must be written to, never replaced.
    if (existing?.isFile() === false) return await writeFile(file, text);

    const target = existing
      ? await realpath(file)
      : join(await realpath(dirname(file)), basename(file));
    if (target.startsWith((await realpath(storeDir)) + sep)) {
      throw new InvalidArgumentError(`${file} is inside the store; export to another folder`);
    }
    await interruptible((signal) => replaceFile(target, existing, mode, text, signal));
  } catch (error) {
    if (error instanceof CouchbaseError || isClosedPipe(error)) throw error;
    throw new FileError('write', file, error);
  }
}

async function replaceFile(
  target: string,
  existing: Stats | undefined,
  mode: number | undefined,
  text: AsyncIterable<string>,
  signal: AbortSignal,
): Promise<void> {
  const partial = `${target}.${process.pid}.partial`;
  const handle = await open(partial, 'wx', PRIVATE_MODE);
  try {
    await setAccess(handle, existing, mode);
    for await (const piece of text) {
      signal.throwIfAborted();
      await handle.appendFile(piece);
    }
    await handle.sync();
    await rename(partial, target);
    await syncName(target);
  } finally {
    await handle.close();
    await rm(partial, { force: true });
  }
}

/** The mode is set after creation, where the umask cannot narrow it. */
async function setAccess(
  handle: FileHandle,
  existing: Stats | undefined,
  mode: number | undefined,
): Promise<void> {
  let bits = mode ?? (existing?.mode ?? PRIVATE_MODE) & PERMISSION_BITS;
  if (existing !== undefined) {
    await ifAllowed(handle.chown(existing.uid, -1));
    const keepsGroup = await ifAllowed(handle.chown(-1, existing.gid));
    // What the old file allowed its group must not pass to another group.
    if (!keepsGroup && mode === undefined) bits &= ~0o070;
  }
  await (mode === undefined ? ifAllowed(handle.chmod(bits)) : handle.chmod(bits));
}

async function ifAllowed(change: Promise<void>): Promise<boolean> {
  try {
    await change;
    return true;
  } catch (error) {
    if (NOT_ALLOWED.includes(errnoOf(error))) return false;
    throw error;
  }
}

/** Without this, a power cut could bring the last export back, or leave none. */
async function syncName(file: string): Promise<void> {
  try {
    await nodeDisk.syncDirectory(dirname(file));
  } catch (error) {
    // A drop folder cannot be read, and some network shares take no sync of a folder.
    if (errnoOf(error) !== 'EACCES' && errnoOf(error) !== 'EINVAL') throw error;
  }
}
