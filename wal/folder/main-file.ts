/**
 * A folder's main file, such as a store's first manifest. Its owner replaces it only by renaming
 * another over it, so a version that the owner did not put there means that the folder was refilled.
 */
import { type Disk, type FileStatus, isUnchanged, readFully, unless } from '../io/disk.js';

/** Enough for a manifest's checksum, and for a cluster node's id. */
const HEAD_BYTES: number = 512;

interface Version {
  status: FileStatus | undefined;
  head: Buffer;
}

export class MainFile {
  readonly path: string;
  readonly #disk: Disk;
  /** A rename takes effect before the owner hears of it, so until then two versions are its own. */
  #ownVersions: Version[];

  constructor(disk: Disk, path: string) {
    this.#disk = disk;
    this.path = path;
    // A store opens without this copy of its manifest, and then writes it again.
    const found = unless(['ENOENT', 'EIO'], () => this.#versionAt(path));
    this.#ownVersions = found === undefined ? [] : [found];
  }

  async replaceWith(source: string): Promise<void> {
    const version = this.#versionAt(source);
    this.#ownVersions.push(version);
    await this.#disk.rename(source, this.path);
    this.#ownVersions = [version];
  }

  /** Whether `status` is of the very file that the owner found or left. */
  isUntouched(status: FileStatus | undefined): boolean {
    return this.#ownVersions.some((own) => isUnchanged(status, own.status));
  }

  /** Times and inode numbers alone do not decide, because some file systems do not keep them. */
  isForeign(status: FileStatus): boolean {
    if (this.#ownVersions.length === 0 || this.isUntouched(status)) return false;
    const now = unless(['ENOENT'], () => this.#versionAt(this.path));
    return now !== undefined && !this.#ownVersions.some(({ head }) => head.equals(now.head));
  }

  #versionAt(path: string): Version {
    const disk = this.#disk;
    const fd = disk.open(path, 'read');
    try {
      const head = Buffer.alloc(HEAD_BYTES);
      readFully(disk, fd, head, 0, HEAD_BYTES, 0);
      return { status: disk.status(path), head };
    } finally {
      disk.close(fd);
    }
  }
}
