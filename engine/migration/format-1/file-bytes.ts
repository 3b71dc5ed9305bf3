import { type Disk, readFully, unless } from '../../../wal/io/disk.js';
import type { DamagedPlace } from '../../../wal/record-check.js';

/** Undefined if the file is there, and has at least this length. */
export function shortfallOf(disk: Disk, file: string, length: number): DamagedPlace | undefined {
  if (disk.status(file) === undefined) return { file, offset: 0, reason: 'the file is missing' };
  const bytes = new FileBytes(disk, file, length, 0);
  bytes.close();
  return bytes.length < length
    ? { file, offset: bytes.length, reason: 'the file is cut short' }
    : undefined;
}

/** Reads a file without waiting, through one buffer. A missing file is an empty one. */
export class FileBytes {
  readonly length: number;
  readonly #disk: Disk;
  readonly #fd: number | undefined;
  readonly #readAhead: number;
  #buffer: Buffer = Buffer.alloc(0);
  #start: number = 0;
  #end: number = 0;

  /** Nothing past `lengthMax` is read, and each read takes at least `readAhead` bytes. */
  constructor(disk: Disk, path: string, lengthMax: number, readAhead: number) {
    this.#disk = disk;
    this.#readAhead = readAhead;
    this.#fd = unless(['ENOENT'], () => disk.open(path, 'read'));
    try {
      this.length = this.#fd === undefined ? 0 : Math.min(lengthMax, disk.size(this.#fd));
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** Fewer than `length` bytes only at the end of the file. They are valid until the next call. */
  at(position: number, length: number): Buffer {
    const end = Math.min(position + length, this.length);
    if (end <= position) return this.#buffer.subarray(0, 0);
    if (position < this.#start || end > this.#end) {
      const wanted = Math.min(Math.max(length, this.#readAhead), this.length - position);
      if (wanted > this.#buffer.length) this.#buffer = Buffer.allocUnsafeSlow(wanted);
      this.#start = this.#end = position;
      this.#end += readFully(this.#disk, this.#fd!, this.#buffer, 0, wanted, position);
    }
    return this.#buffer.subarray(position - this.#start, Math.min(end, this.#end) - this.#start);
  }

  close(): void {
    if (this.#fd !== undefined) this.#disk.close(this.#fd);
  }
}
