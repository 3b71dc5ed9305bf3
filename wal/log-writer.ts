/**
 * Appends records to the shared log. Records staged in one tick share a frame and a `write`.
 *
 * A failed write takes back its commit numbers, and the next frame replaces it at the same offset.
 */
import { saltOf } from '../format/file-header.js';
import {
  DIRECTORY_ENTRY_BYTES,
  encodeFrameHeader,
  FRAME_HEADER_BYTES,
  frameLink,
  writeDirectoryEntry,
} from '../format/log-frame.js';
import { invariant } from '../format/invariant.js';
import { copyBytes } from '../format/integers.js';
import {
  POINTER_BYTES,
  RECORD_HEAD_BYTES_MAX,
  type RecordHeader,
  writeHead,
} from '../format/record.js';
import { type Disk, typedError, writeFully, writeFullyAsync } from './io/disk.js';
import type { Flusher } from './flusher.js';
import type { FolderHold } from './folder/folder-lock.js';
import type { Generation, LogFiles } from './log-files.js';
import { LogPadding } from './log-padding.js';
import type { Pacer } from './tasks/pacer.js';
import { LOG_BYTES_READ_MAX } from './log-reader.js';
import { nextTick } from './io/clock.js';

const SLAB_BYTES_MIN: number = 64 * 1024;
/** A larger slab is dropped after its write, so that one huge value does not pin its memory. */
const SLAB_BYTES_KEPT_MAX: number = 8 * 1024 * 1024;
/** From this size, copying a frame to the page cache is worth a trip to the thread pool. */
const ASYNC_WRITE_BYTES_MIN: number = 1024 * 1024;

export interface LogWriterListener<Record> {
  /** Called before each frame is written, and may stage its last records. If it throws, all of them fail instead. */
  beforeFrame(): void;
  /** The records have reached the operating system. They lie end to end from `position`, and for now in `bytes`. */
  written(records: Record[], position: number, bytes: Buffer): void;
  /** Every record staged and not yet written has failed, oldest first. */
  writeFailed(records: Record[], error: Error): void;
}

export class LogWriter<Record extends RecordHeader> {
  writtenCommit: number = 0;
  bytesWritten: number = 0;
  readonly #disk: Disk;
  readonly #lock: FolderHold;
  readonly #pacer: Pacer;
  readonly #files: LogFiles;
  readonly #flusher: Flusher;
  readonly #listener: LogWriterListener<Record>;
  /** The frame being built. */
  #slab: Buffer = Buffer.allocUnsafeSlow(SLAB_BYTES_MIN);
  #spareSlab: Buffer | undefined;
  #staged: Record[] = [];
  #stagedEnd: number = FRAME_HEADER_BYTES;
  #stagedCommit: number = 0;
  #stagedIsUrgent: boolean = false;
  #stagedNeedsCheck: boolean = false;
  /** A staged record borrows a value, so the frame must go to the active generation. */
  #stagedBorrows: boolean = false;
  #checkInPlace!: () => void;
  #isScheduled: boolean = false;
  #isSwitching: boolean = false;
  #asyncWrite: Promise<void> | undefined;
  #asyncWriteBytes: number = 0;
  #fd: number = -1;
  #padding: LogPadding | undefined;
  #salt: number = 0;
  #link: number = 0;

  constructor(
    lock: FolderHold,
    pacer: Pacer,
    files: LogFiles,
    flusher: Flusher,
    listener: LogWriterListener<Record>,
  ) {
    this.#disk = lock.disk;
    this.#lock = lock;
    this.#pacer = pacer;
    this.#files = files;
    this.#flusher = flusher;
    this.#listener = listener;
  }

  get stagedBytes(): number {
    return this.#stagedEnd;
  }

  get stagedCommit(): number {
    return this.#stagedCommit;
  }

  /** Where the next record that is staged will start, unless a write fails before it is written. */
  get stagedPosition(): number {
    const underWay = this.#asyncWrite === undefined ? 0 : this.#asyncWriteBytes;
    return this.#files.active.end + underWay + this.#stagedEnd;
  }

  /** Starts appending to the active generation, after the frame whose link this is. */
  start(link: number): void {
    this.#appendTo(this.#files.active);
    this.writtenCommit = this.#stagedCommit = this.#files.active.lastCommit;
    this.#link = link;
  }

  /** Seals the active generation and goes on in `next`, whose file is ready. */
  async switchTo(next: Generation): Promise<void> {
    if (this.#asyncWrite !== undefined || this.#stagedBorrows) {
      this.#isSwitching = true;
      if (this.#asyncWrite !== undefined) await this.#asyncWrite;
      if (this.#stagedBorrows) this.#writeStaged();
      if (this.#asyncWrite !== undefined) await this.#asyncWrite;
      this.#isSwitching = false;
      this.#schedule();
    }
    invariant(!this.#stagedBorrows, 'a value is borrowed only within its generation');
    this.trim();
    this.#appendTo(next);
    next.start = this.#files.active.end;
    next.lastCommit = this.writtenCommit;
    this.#files.generations.push(next);
  }

  /**
   * Adds a record with this key and this value, and gives it its commit number. Its `valueChecksum`
   * must be set. An urgent record has its frame synced at once.
   */
  stage(
    record: Record,
    key: Buffer,
    keyAt: number,
    value: Buffer,
    valueAt: number,
    isUrgent: boolean,
  ): void {
    const ownBytes = record.isApart ? 0 : record.valueLength;
    this.#reserve(RECORD_HEAD_BYTES_MAX + ownBytes);
    record.commit = ++this.#stagedCommit;
    const headEnd = writeHead(record, key, keyAt, this.#slab, this.#stagedEnd);
    this.#stagedEnd = copyBytes(value, valueAt, ownBytes, this.#slab, headEnd);
    this.#staged.push(record);
    this.#stagedIsUrgent ||= isUrgent;
    this.#schedule();
  }

  /**
   * Adds the commit of a prepare whose value was logged at `valuePosition`. If that is in the
   * generation that the commit goes to, the value is not written again.
   */
  stageCommit(
    record: Record,
    key: Buffer,
    keyAt: number,
    value: Buffer,
    valuePosition: number,
  ): void {
    const isInReach = valuePosition >= this.#files.active.start && !this.#isSwitching;
    if (isInReach && record.valueLength > POINTER_BYTES) {
      record.borrow(this.stagedPosition - valuePosition);
      this.#stagedBorrows = true;
    } else {
      record.ownValue();
    }
    this.stage(record, key, keyAt, value, 0, false);
  }

  /**
   * Has the staged frame fail unless the log is still in the store's folder. This is for records
   * that count as durable before any sync, which would make the same check.
   */
  checkBeforeWriting(): void {
    this.#stagedNeedsCheck = true;
  }

  /** Goes on after `commit`, a later number. The log must be empty, and nothing staged. */
  skipTo(commit: number): void {
    invariant(commit >= this.#stagedCommit, 'commit numbers never go back');
    invariant(this.#staged.length === 0, 'commit numbers are skipped only with nothing staged');
    this.writtenCommit = this.#stagedCommit = commit;
    for (const generation of this.#files.generations) generation.lastCommit = commit;
    this.#flusher.startAt(commit, this.#files.active.end);
  }

  #reserve(length: number): void {
    const needed = this.#stagedEnd + length + (this.#staged.length + 1) * DIRECTORY_ENTRY_BYTES;
    if (needed <= this.#slab.length) return;
    const larger = Buffer.allocUnsafeSlow(Math.max(needed, 2 * this.#slab.length));
    this.#slab.copy(larger, 0, 0, this.#stagedEnd);
    this.#slab = larger;
  }

  /** Resolves once no write is under way. */
  async idle(): Promise<void> {
    await this.#asyncWrite;
  }

  /** Cuts the active generation's file back to its frames. No write may be under way. */
  trim(): void {
    this.#padding?.trim(this.#files.active.length);
  }

  /** Fails whatever is staged. */
  discard(error: Error): void {
    if (this.#asyncWrite === undefined) this.#fail([], error);
    else void this.#asyncWrite.then(() => this.#fail([], error));
  }

  #appendTo({ file }: Generation): void {
    const checkInPlace = this.#lock.watch(file.path);
    this.#fd = this.#disk.open(file.path, 'write');
    this.#checkInPlace = checkInPlace;
    this.#padding = new LogPadding(this.#disk, this.#fd);
    this.#salt = saltOf(file);
    this.#flusher.follow({ fd: this.#fd, path: file.path, checkInPlace });
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    // Unlike a microtask, a tick comes after every writer that is ready has had its go.
    const pause = this.#pacer.pause();
    if (pause === undefined) nextTick(this.#writeFrame);
    else void pause.then(() => nextTick(this.#writeFrame));
  }

  readonly #writeFrame = (): void => {
    this.#isScheduled = false;
    if (this.#staged.length === 0 || this.#asyncWrite !== undefined || this.#isSwitching) return;
    this.#writeStaged();
  };

  #writeStaged(): void {
    try {
      this.#listener.beforeFrame();
      this.#checkStaged();
      if (this.#stagedNeedsCheck || this.#lock.loss !== undefined) {
        this.#lock.checkMainFile();
        this.#checkInPlace();
      }
    } catch (error) {
      return this.#fail([], typedError(error));
    }

    const slab = this.#slab;
    const records = this.#staged;
    const isUrgent = this.#stagedIsUrgent;
    const offset = this.#files.active.length;
    const length = this.#sealFrame(offset);
    this.#resetFrame();

    if (length >= ASYNC_WRITE_BYTES_MIN) {
      this.#slab = this.#spareSlab ?? Buffer.allocUnsafeSlow(SLAB_BYTES_MIN);
      this.#spareSlab = slab.length <= SLAB_BYTES_KEPT_MAX ? slab : undefined;
      this.#asyncWriteBytes = length;
      this.#asyncWrite = writeFullyAsync(
        this.#disk,
        this.#fd,
        slab.subarray(0, length),
        offset,
      ).then(
        () => {
          this.#asyncWrite = undefined;
          this.#schedule();
          this.#finish(records, slab, length, isUrgent);
        },
        (error: unknown) => {
          this.#asyncWrite = undefined;
          this.#fail(records, typedError(error));
        },
      );
      return;
    }
    try {
      writeFully(this.#disk, this.#fd, slab, length, offset);
    } catch (error) {
      return this.#fail(records, typedError(error));
    }
    if (isUrgent) this.#padding!.renew(offset + length, length);
    this.#finish(records, slab, length, isUrgent);
  }

  #checkStaged(): void {
    const { length } = this.#staged;
    const end = this.#stagedEnd + length * DIRECTORY_ENTRY_BYTES;
    invariant(this.#fd !== -1, 'records are staged only once the log is open for appending');
    invariant(
      this.#files.active.length + end <= LOG_BYTES_READ_MAX,
      'no generation grows past what recovery reads',
    );
    invariant(end <= this.#slab.length, 'each record fits the room that was reserved for it');
    invariant(this.#stagedCommit === this.writtenCommit + length, 'commit numbers have no gaps');
  }

  #sealFrame(offset: number): number {
    let end = this.#stagedEnd;
    for (const record of this.#staged) {
      writeDirectoryEntry(this.#slab, end, record.vbucket, record.length);
      end += DIRECTORY_ENTRY_BYTES;
    }
    const header = {
      previous: this.#link,
      offset,
      recordsLength: this.#stagedEnd - FRAME_HEADER_BYTES,
      count: this.#staged.length,
      firstCommit: this.writtenCommit + 1,
      durableCommit: this.#flusher.durableCommit,
    };
    encodeFrameHeader(header, this.#slab, this.#salt);
    return end;
  }

  #resetFrame(): void {
    this.#staged = [];
    this.#stagedEnd = FRAME_HEADER_BYTES;
    this.#stagedIsUrgent = false;
    this.#stagedNeedsCheck = false;
    this.#stagedBorrows = false;
  }

  #finish(records: Record[], frame: Buffer, length: number, isUrgent: boolean): void {
    const generation = this.#files.active;
    const position = generation.end + FRAME_HEADER_BYTES;
    this.#link = frameLink(frame, 0);
    this.writtenCommit += records.length;
    this.bytesWritten += length;
    generation.length += length;
    generation.lastCommit = this.writtenCommit;
    this.#flusher.written(this.writtenCommit, generation.end, isUrgent);
    this.#listener.written(records, position, frame.subarray(FRAME_HEADER_BYTES));
  }

  #fail(records: Record[], error: Error): void {
    const failed = [...records, ...this.#staged];
    this.#resetFrame();
    this.#stagedCommit = this.writtenCommit;
    if (failed.length > 0) this.#listener.writeFailed(failed, error);
  }
}
