/** Gathers many small pieces into few writes at the end of a file. */
import { copyBytes } from '../../format/integers.js';
import { type Disk, writeFully } from './disk.js';

export const APPENDER_BYTES: number = 1024 * 1024;

export class FileAppender {
  /** Where the next piece goes in the file. */
  end: number;
  readonly #disk: Disk;
  readonly #fd: number;
  readonly #gathered: Buffer;
  #used: number = 0;

  /** A caller that writes many files lends them all one buffer. */
  constructor(
    disk: Disk,
    fd: number,
    start: number,
    gathered: Buffer = Buffer.allocUnsafe(APPENDER_BYTES),
  ) {
    this.#disk = disk;
    this.#fd = fd;
    this.end = start;
    this.#gathered = gathered;
  }

  add(bytes: Buffer, start: number = 0, length: number = bytes.length): void {
    if (this.#used + length > this.#gathered.length) this.flush();
    if (length > this.#gathered.length)
      writeFully(this.#disk, this.#fd, bytes.subarray(start), length, this.end);
    else this.#used = copyBytes(bytes, start, length, this.#gathered, this.#used);
    this.end += length;
  }

  flush(): void {
    writeFully(this.#disk, this.#fd, this.#gathered, this.#used, this.end - this.#used);
    this.#used = 0;
  }
}
