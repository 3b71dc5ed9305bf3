/**
 * Reads the log's generations as one chain of frames, and tells a torn tail from damage.
 *
 * A valid frame after a bad one proves nothing, since unsynced sectors reach the disk in any
 * order. What counts is a claim, in the manifest or in any later frame, that the bad frame had been
 * synced. With one it is damage. Without one it is where the crash struck, and the log ends there.
 */
import { FILE_HEADER_BYTES, hasFileHeader, saltOf } from '../format/file-header.js';
import {
  decodeFrameHeader,
  DIRECTORY_ENTRY_BYTES,
  directoryLength,
  directoryVbucket,
  findFrameHeader,
  FRAME_HEADER_BYTES,
  type FrameHeader,
  frameLength,
  frameLink,
  hasIntactDirectory,
  hasIntactRecords,
} from '../format/log-frame.js';
import type { LogEntry } from '../format/manifest.js';
import { forEachEntry } from '../format/order/index-entry.js';
import {
  decodeRecordHeader,
  hasIntactValue,
  readRecordHeader,
  RecordHeader,
} from '../format/record.js';
import { CorruptionError } from '../format/storage-errors.js';
import { type Disk, readFile } from './io/disk.js';
import { type FrameDamage, mendFrame } from './frame-mender.js';
import { unpaddedLength } from './log-padding.js';
import { logFile, type StoreFile, type StorePlace } from './folder/store-files.js';

/** No generation grows this long, so what lies beyond is not the log's. */
export const LOG_BYTES_READ_MAX: number = 1024 * 1024 * 1024;

export interface LogChain {
  place: StorePlace;
  logs: readonly LogEntry[];
  firstCommit: number;
  /** The caller's own claim: every record up to here was synced. */
  durableCommit: number;
}

export interface LoadedLog extends StoreFile {
  bytes: Buffer;
  salt: number;
  /** The manifest gives its length, and it is all there. */
  hasListedLength: boolean;
  /** From here on there is nothing but padding. A whole frame may end in a few zeros past it. */
  dataEnd: number;
}

export interface Frame {
  log: LoadedLog;
  header: FrameHeader;
  /** False if the frame was mended, so that each record must vouch for itself. */
  intact: boolean;
}

export interface LogDamage {
  /** `unknown` means that records are gone, and nothing says which vBuckets they belonged to. */
  extent: FrameDamage['extent'] | 'unknown';
  error: CorruptionError;
}

const UNREADABLE_FRAMES: string = 'synced records from commit';

/** Whether it is of frames that can be made out neither from their directories nor from their records. */
export function isOfUnreadableFrames({ reason }: CorruptionError): boolean {
  return reason.startsWith(UNREADABLE_FRAMES);
}

/** Whether it is damage that a reader of the log cannot go on past. */
export function isUnconfined({ reason }: CorruptionError): boolean {
  return !reason.startsWith('bad ');
}

/** For callers that cannot go on when any key might be stale. */
export function throwIfUnconfined({ extent, error }: LogDamage): void {
  if (extent === 'unknown') throw error;
}

export class LogReader {
  readonly logs: readonly LoadedLog[];
  nextCommit: number;
  /** The highest claim seen so far. */
  durableCommit: number;
  /** What the next frame must store as `previous`, or 0 if that is unknown. */
  link: number = 0;
  tornBytes: number = 0;
  readonly #onDamage: (damage: LogDamage) => void;
  #hasLookedAhead: boolean = false;

  /** If `onDamage` returns from damage of unknown extent, reading resumes at the next frame. */
  static async open(
    disk: Disk,
    chain: LogChain,
    onDamage: (damage: LogDamage) => void,
    allocate?: (length: number) => Buffer,
  ): Promise<LogReader> {
    const logs: LoadedLog[] = [];
    for (const { generation, length } of chain.logs) {
      const file = logFile(chain.place, generation);
      const bytes = await readFile(
        disk,
        file.path,
        Math.min(length || Infinity, LOG_BYTES_READ_MAX),
        allocate,
      );
      if (bytes === undefined || bytes.length < FILE_HEADER_BYTES) {
        const reason = bytes === undefined ? 'the file is missing' : 'the file is cut short';
        const error = new CorruptionError(file.path, bytes?.length ?? 0, reason);
        onDamage({ extent: 'unknown', error });
      } else if (!hasFileHeader(bytes, file)) {
        // Each frame is salted with the file's identity, so none depends on this header.
        const error = new CorruptionError(file.path, 0, 'bad file header');
        onDamage({ extent: 'harmless', error });
      }
      const hasListedLength = length > 0 && bytes?.length === length;
      const loaded = bytes ?? Buffer.alloc(0);
      const dataEnd = hasListedLength ? length : unpaddedLength(loaded);
      logs.push({ ...file, bytes: loaded, salt: saltOf(file), hasListedLength, dataEnd });
    }
    return new LogReader(logs, chain, onDamage);
  }

  private constructor(
    logs: LoadedLog[],
    chain: Pick<LogChain, 'firstCommit' | 'durableCommit'>,
    onDamage: (damage: LogDamage) => void,
  ) {
    this.logs = logs;
    this.nextCommit = chain.firstCommit;
    this.durableCommit = chain.durableCommit;
    this.#onDamage = onDamage;
  }

  /** A reader that gives the frames of one of the logs once more, and reports no damage. */
  reread(log: LoadedLog, firstCommit: number): LogReader {
    const chain = { firstCommit, durableCommit: this.durableCommit };
    return new LogReader([log], chain, () => undefined);
  }

  *frames(): Generator<Frame> {
    for (const [index, log] of this.logs.entries()) {
      const later = this.logs.slice(index + 1);
      // Where the next generation takes over. What follows here is the rest of a failed write.
      const successor = later.find((each) => firstCommitOf(each) !== undefined);
      const handover = successor && firstCommitOf(successor);
      // Records that are wanting at the end of this file may belong to a damaged one in between.
      const between = later.slice(0, successor && later.indexOf(successor));
      const mayEndHere =
        (log.hasListedLength && later.length > 0) ||
        between.some(({ bytes }) => bytes.length !== FILE_HEADER_BYTES);

      let at = FILE_HEADER_BYTES;
      while (this.nextCommit !== handover && !(mayEndHere && at >= log.dataEnd)) {
        let frame = this.#intactFrame(log, at);
        if (frame === undefined) {
          this.#lookAhead(log, at, later);
          if (this.nextCommit > this.durableCommit) {
            this.tornBytes = later.reduce(
              (sum, { dataEnd }) => sum + Math.max(0, dataEnd - FILE_HEADER_BYTES),
              Math.max(0, log.dataEnd - at),
            );
            return;
          }
          frame = this.#mendedFrame(log, at);
        }
        if (frame === undefined) {
          const next = findFrameHeader(log.bytes, at + 1, log.salt);
          this.nextCommit = next?.firstCommit ?? handover ?? this.durableCommit + 1;
          this.link = 0;
          if (next === undefined) break;
          at = next.offset;
          continue;
        }
        const { header } = frame;
        this.nextCommit += header.count;
        this.durableCommit = Math.max(this.durableCommit, header.durableCommit);
        this.link = frame.intact ? frameLink(log.bytes, at) : 0;
        at += frameLength(header);
        yield frame;
      }
    }
  }

  #expectedHeader({ bytes, salt }: LoadedLog, at: number): FrameHeader | undefined {
    const header = decodeFrameHeader(bytes, at, salt);
    if (header?.firstCommit !== this.nextCommit) return undefined;
    const isLinked = header.previous === this.link || header.previous === 0 || this.link === 0;
    return isLinked ? header : undefined;
  }

  #intactFrame(log: LoadedLog, at: number): Frame | undefined {
    const header = this.#expectedHeader(log, at);
    const intact =
      header !== undefined &&
      hasIntactDirectory(log.bytes, header) &&
      hasIntactRecords(log.bytes, header);
    return intact ? { log, header, intact } : undefined;
  }

  #mendedFrame(log: LoadedLog, at: number): Frame | undefined {
    const mended = mendFrame(log.bytes, at, this.nextCommit, this.#expectedHeader(log, at));
    if (mended === undefined) {
      const reason = `${UNREADABLE_FRAMES} ${this.nextCommit} on cannot be read`;
      this.#onDamage({ extent: 'unknown', error: new CorruptionError(log.path, at, reason) });
      return undefined;
    }
    for (const { extent, offset, reason } of mended.damage) {
      this.#onDamage({ extent, error: new CorruptionError(log.path, offset, reason) });
    }
    return { log, header: mended.header, intact: false };
  }

  /** Gathers the claims of every frame from here on. */
  #lookAhead(log: LoadedLog, at: number, later: readonly LoadedLog[]): void {
    if (this.#hasLookedAhead) return;
    this.#hasLookedAhead = true;
    for (const each of [log, ...later]) {
      const { bytes, salt } = each;
      let header = findFrameHeader(bytes, each === log ? at : FILE_HEADER_BYTES, salt);
      while (header !== undefined) {
        this.durableCommit = Math.max(this.durableCommit, header.durableCommit);
        // The header of a failed write may promise more than it got, and hide what replaced it.
        const skip = hasIntactDirectory(bytes, header) ? frameLength(header) : FRAME_HEADER_BYTES;
        header = findFrameHeader(bytes, header.offset + skip, salt);
      }
    }
  }
}

function firstCommitOf({ bytes, salt }: LoadedLog): number | undefined {
  return decodeFrameHeader(bytes, FILE_HEADER_BYTES, salt)?.firstCommit;
}

/** Visits each record of a frame with its offset in the file, as the directory lists it. */
export function forEachRecord(
  { log: { bytes }, header }: Frame,
  visit: (at: number, vbucket: number, length: number) => void,
): void {
  let at = header.offset + FRAME_HEADER_BYTES;
  const directoryAt = at + header.recordsLength;
  for (let index = 0; index < header.count; index++) {
    const entryAt = directoryAt + index * DIRECTORY_ENTRY_BYTES;
    const length = directoryLength(bytes, entryAt);
    visit(at, directoryVbucket(bytes, entryAt), length);
    at += length;
  }
}

/** Fills `into` with the header of a frame's record, unless that one cannot be identified. */
export function identifyRecord(frame: Frame, at: number, into: RecordHeader): boolean {
  if (!frame.intact) return decodeRecordHeader(frame.log.bytes, at, into);
  readRecordHeader(frame.log.bytes, at, into);
  return true;
}

/** Visits the packed entries of a frame's record of index entries. Gives false if that is damaged. */
export function forEachLoggedEntry(
  frame: Frame,
  at: number,
  visit: (bytes: Buffer, at: number) => void,
): boolean {
  const { bytes } = frame.log;
  const record = new RecordHeader();
  if (!identifyRecord(frame, at, record) || !(frame.intact || hasIntactValue(bytes, at, record)))
    return false;
  const entries = bytes.subarray(at + record.headLength, at + record.length);
  return forEachEntry(entries, (entryAt) => visit(entries, entryAt));
}
