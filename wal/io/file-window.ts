import { type Disk, readFullyAsync } from './disk.js';

const WINDOW_BYTES: number = 1024 * 1024;

/** Reads a file from front to back through one reusable buffer. */
export class FileWindow {
  readonly #disk: Disk;
  readonly #fd: number;
  readonly #end: number;
  #buffer: Buffer;
  #filled: Buffer;
  #start: number = 0;

  /** Nothing at or past `end` is read. */
  constructor(disk: Disk, fd: number, end: number) {
    this.#disk = disk;
    this.#fd = fd;
    this.#end = Math.min(end, disk.size(fd));
    this.#buffer = Buffer.allocUnsafe(Math.min(WINDOW_BYTES, this.#end));
    this.#filled = this.#buffer.subarray(0, 0);
  }

  /** The buffered bytes from `position` on, if they number `length` or reach the end. */
  peek(position: number, length: number): Buffer | undefined {
    const needed = Math.min(position + length, this.#end);
    const isBuffered = position >= this.#start && needed <= this.#start + this.#filled.length;
    return isBuffered ? this.#filled.subarray(position - this.#start) : undefined;
  }

  /** Like `peek`, but reads if it has to. That invalidates the bytes returned earlier. */
  async from(position: number, length: number): Promise<Buffer> {
    const buffered = this.peek(position, length);
    if (buffered !== undefined) return buffered;
    const left = Math.max(0, this.#end - position);
    if (Math.min(length, left) > this.#buffer.length) {
      this.#buffer = Buffer.allocUnsafe(Math.min(length, left));
    }
    this.#start = position;
    const into = this.#buffer.subarray(0, left);
    this.#filled = await readFullyAsync(this.#disk, this.#fd, into, position);
    return this.#filled;
  }
}
