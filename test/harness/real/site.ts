/** Where a real process keeps its store, and what a crash leaves of it. */
import { execFile } from 'node:child_process';
import { mkdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { promisify } from 'node:util';
import { FeatureNotAvailableError } from '../../../format/errors.js';

const IMAGE_BYTES: number = 512 * 1024 * 1024;
/** Left to itself, the file system then writes nothing for the length of a run. */
const MOUNT_OPTIONS: string = 'loop,commit=600,noinit_itable';

export interface Site {
  /** Holds the store and its backups. */
  readonly folder: string;
  /** Call it once the store's process is dead. */
  crash(): Promise<void>;
  close(): Promise<void>;
}

/** A kill takes nothing from the operating system. */
export async function plainSite(workspace: string): Promise<Site> {
  return { folder: join(workspace, 'data'), crash: async () => {}, close: async () => {} };
}

/**
 * An ext4 file system in a file. That file has only what ext4 has written out, so a copy of it is
 * what a power cut would leave. A loop device that `mount` sets up is detached by `umount`.
 */
export async function ext4Site(workspace: string): Promise<Site> {
  if (process.platform !== 'linux') throw unavailable(`Linux, and this is ${process.platform}`);
  if (process.geteuid!() !== 0) throw unavailable('root, to mount an ext4 image');
  const mountPoint = join(workspace, 'mount');
  let cuts = 0;
  let isMounted = false;
  const image = (number: number): string => join(workspace, `disk-${number}.img`);

  const mount = async (): Promise<void> => {
    await run('mount', '-t', 'ext4', '-o', MOUNT_OPTIONS, image(cuts), mountPoint);
    isMounted = true;
  };
  const unmount = async (): Promise<void> => {
    if (isMounted) await run('umount', mountPoint);
    isMounted = false;
  };
  mkdirSync(mountPoint);
  writeFileSync(image(0), '');
  truncateSync(image(0), IMAGE_BYTES);
  try {
    await run('mkfs.ext4', '-q', '-b', '4096', '-N', '4096', '-J', 'size=4', image(0));
    await mount();
  } catch (error) {
    throw unavailable(`to make and mount an ext4 image: ${(error as Error).message.trim()}`, error);
  }

  return {
    folder: join(mountPoint, 'data'),
    async crash() {
      const device = basename(await run('findmnt', '-n', '-o', 'SOURCE', mountPoint));
      const activity = (): string => readFileSync(`/sys/block/${device}/stat`, 'latin1');
      // A copy made while the kernel writes would mix two instants, which no power cut does.
      for (let before = ''; before !== activity();) {
        before = activity();
        await run('cp', '--sparse=always', image(cuts), image(cuts + 1));
      }
      await unmount();
      rmSync(image(cuts++));
      await mount();
    },
    close: unmount,
  };
}

async function run(command: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)(command, args)).stdout.trim();
}

function unavailable(need: string, cause?: unknown): FeatureNotAvailableError {
  return new FeatureNotAvailableError(`power mode needs ${need}`, { cause });
}
