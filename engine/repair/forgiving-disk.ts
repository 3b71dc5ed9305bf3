import { type Disk, errnoOf, readFullyAsync } from '../../wal/io/disk.js';
import { overriddenDisk } from './overridden-disk.js';

const BLOCK_BYTES: number = 4096;

export type UnreadableListener = (file: string, offset: number) => void;

/**
 * A disk on which a block that fails to read comes back as zeros, which no checksum accepts. One
 * bad sector then costs the records in it rather than the whole file. Each is reported once.
 */
export function forgivingDisk(disk: Disk, onUnreadable: UnreadableListener): Disk {
  const paths = new Map<number, string>();
  const reported = new Set<string>();

  const attempt = (fd: number, into: Buffer, position: number): Promise<Buffer | undefined> =>
    readFullyAsync(disk, fd, into, position).catch((error: unknown) => {
      if (errnoOf(error) === 'EIO') return undefined;
      throw error;
    });

  async function readByBlock(fd: number, into: Buffer, position: number): Promise<number> {
    const length = Math.max(0, Math.min(into.length, disk.size(fd) - position));
    const file = paths.get(fd)!;
    for (let done = 0; done < length;) {
      const blockAt = position + done - ((position + done) % BLOCK_BYTES);
      const part = into.subarray(done, Math.min(length, blockAt + BLOCK_BYTES - position));
      if ((await attempt(fd, part, position + done))?.length !== part.length) {
        part.fill(0);
        if (!reported.has(`${blockAt} ${file}`)) onUnreadable(file, blockAt);
        reported.add(`${blockAt} ${file}`);
      }
      done += part.length;
    }
    return length;
  }

  return overriddenDisk(disk, {
    open(path, mode) {
      const fd = disk.open(path, mode);
      paths.set(fd, path);
      return fd;
    },
    readAsync: async (fd, into, position) =>
      (await attempt(fd, into, position))?.length ?? readByBlock(fd, into, position),
  });
}
