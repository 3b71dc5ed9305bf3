/**
 * Zeros written ahead of the log's end. A sync of blocks that the file already has need not record
 * a new size and new blocks too, which is a quarter to a half of what a small sync costs on ext4.
 *
 * Invariant: nothing depends on them. Readers take trailing zeros for the end of the log.
 */
import { type Disk, errnoOf } from './io/disk.js';

const PADDING_BYTES_MAX: number = 256 * 1024;
/** Past this, writing each byte twice costs more than it saves. */
const FRAME_BYTES_MAX: number = 16 * 1024;

let zeros: Buffer | undefined;

export class LogPadding {
  readonly #disk: Disk;
  readonly #fd: number;
  #end: number = 0;

  constructor(disk: Disk, fd: number) {
    this.#disk = disk;
    this.#fd = fd;
  }

  /** Call it between writing a frame that ends at `logEnd` and syncing it. */
  renew(logEnd: number, frameBytes: number): void {
    if (logEnd <= this.#end || frameBytes > FRAME_BYTES_MAX) return;
    // In step with the log, so that a small store stays small.
    const length = Math.min(PADDING_BYTES_MAX, logEnd >> 2);
    if (length < 2 * frameBytes) return;
    this.#end = logEnd + length;
    zeros ??= Buffer.alloc(PADDING_BYTES_MAX);
    attempt(() => this.#disk.write(this.#fd, zeros!, 0, length, logEnd));
  }

  /** Call it when the file takes no more frames, while its descriptor is still open. */
  trim(logEnd: number): void {
    if (this.#end > logEnd) attempt(() => this.#disk.truncate(this.#fd, logEnd));
    this.#end = 0;
  }
}

/** Trouble with the disk will show at the next frame, where it matters. */
function attempt(action: () => unknown): void {
  try {
    action();
  } catch (error) {
    if (errnoOf(error) === undefined) throw error;
  }
}

/** The length of a log file's bytes without the zeros that they end in. */
export function unpaddedLength(bytes: Buffer): number {
  return bytes.findLastIndex((byte) => byte !== 0) + 1;
}
