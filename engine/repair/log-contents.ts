/** A store's log, read as `open` reads it but to the end, and sorted by vBucket. */
import { FILE_HEADER_BYTES, saltOf } from '../../format/file-header.js';
import { findFrameHeader, frameLength } from '../../format/log-frame.js';
import { hasIntactValue } from '../../format/record.js';
import { type Disk, readFile } from '../../wal/io/disk.js';
import { forEachRecord, type LogDamage, LogReader } from '../../wal/log-reader.js';
import { logFile } from '../../wal/folder/store-files.js';
import type { FileFindings } from './findings.js';
import { recordHeaderAt, searchRecord, seeRecord, type Sighting } from './sighting.js';
import type { Survey } from './survey.js';

/** A place in the log: which of its files, and how far into it. */
interface Spot {
  log: number;
  offset: number;
}

/**
 * One vBucket's records. For each: its log's index, its offset, its length, and the commit number
 * that its frame gives it, or 0 if it was found by searching.
 */
type Share = number[];
const SHARE_STRIDE: number = 4;

export class LogContents {
  /**
   * The last commit number that is gone with nothing to say which vBucket it touched: 0 if there is
   * none, and Infinity if nothing says where the log ended.
   */
  lastMissingCommit: number = 0;
  readonly #reader: LogReader;
  readonly #shares: Map<number, Share> = new Map();

  /** `unreadable` gains each file in which the disk fails to read a block. */
  static async read(
    disk: Disk,
    survey: Survey,
    findings: FileFindings,
    unreadable: ReadonlySet<string>,
  ): Promise<LogContents> {
    const { place, logs, manifest, durableCommit } = survey;
    const firstCommit =
      manifest === undefined ? await firstCommitIn(disk, survey) : manifest.checkpointedCommit + 1;
    const chain = { place, logs, firstCommit, durableCommit };
    const damage: LogDamage[] = [];
    const reader = await LogReader.open(disk, chain, (found) => damage.push(found));
    const contents = new LogContents(reader);
    const end = contents.#sortRecords(firstCommit);

    const isTorn = reader.tornBytes > 0;
    let isEndLost = isTorn && reader.logs.slice(end.log).some(({ path }) => unreadable.has(path));
    const emptied = new Set<string>();
    for (const { extent, error } of damage) {
      const { file, offset, reason } = error;
      const log = reader.logs.findIndex(({ path }) => path === file);
      // Damage past the last frame may have taken the claims that would show records to be missing.
      if ((extent === 'unknown' || isTorn) && !isBefore({ log, offset }, end)) isEndLost = true;
      // Damaged records are reported with their vBuckets, and a file with nothing in it only once.
      if (extent === 'value' || extent === 'record' || emptied.has(file)) continue;
      if (reader.logs[log]!.bytes.length < FILE_HEADER_BYTES) emptied.add(file);
      findings.damage(file, offset, reason);
    }
    if (manifest === undefined || (isEndLost && !manifest.closed)) {
      contents.lastMissingCommit = Infinity;
    }
    if (isTorn) {
      const reason = `${reader.tornBytes} bytes of an unfinished write; the next open cuts them off`;
      findings.note(reader.logs[end.log]!.path, end.offset, reason);
    }
    return contents;
  }

  private constructor(reader: LogReader) {
    this.#reader = reader;
  }

  /** Those that have records here, NO_VBUCKET and ENTRIES_VBUCKET among them. */
  get vbuckets(): number[] {
    return [...this.#shares.keys()];
  }

  *walk(vbucket: number, findings: FileFindings): Generator<Sighting> {
    const share = this.#shares.get(vbucket) ?? [];
    for (let index = 0; index < share.length; index += SHARE_STRIDE) {
      const { path: file, bytes } = this.#reader.logs[share[index]!]!;
      const offset = share[index + 1]!;
      const length = share[index + 2]!;
      const commit = share[index + 3]!;
      const header = recordHeaderAt(bytes, offset);
      const seen: Sighting =
        header?.vbucket === vbucket && header.length === length && header.fitsLogAt(offset)
          ? seeRecord(file, offset, bytes, offset, header, commit !== 0)
          : { file, offset, length, commit, fault: 'bad record header' };
      if (seen.fault !== undefined) findings.damagedRecord(file, offset, length, seen.fault);
      yield seen;
    }
  }

  /** Returns the end of the last frame that could be read. */
  #sortRecords(firstCommit: number): Spot {
    const reader = this.#reader;
    let end: Spot = { log: 0, offset: FILE_HEADER_BYTES };
    let expected = firstCommit;
    for (const frame of reader.frames()) {
      const { header } = frame;
      const log = reader.logs.indexOf(frame.log, end.log);
      this.#searchGap(end, { log, offset: header.offset }, expected, header.firstCommit - 1);
      expected = header.firstCommit;
      forEachRecord(frame, (at, vbucket, length) => {
        this.#shareOf(vbucket).push(log, at, length, expected++);
      });
      end = { log, offset: header.offset + frameLength(header) };
    }
    const last = { log: reader.logs.length - 1, offset: Infinity };
    this.#searchGap(end, last, expected, reader.durableCommit);
    return end;
  }

  /** Picks what is intact of commits `first` to `last` out of frames that are beyond mending. */
  #searchGap(from: Spot, to: Spot, first: number, last: number): void {
    if (first > last) return;
    this.lastMissingCommit = Math.max(this.lastMissingCommit, last);
    for (let log = from.log; log <= to.log; log++) {
      const { bytes } = this.#reader.logs[log]!;
      const end = log === to.log ? to.offset : Infinity;
      const search = (at: number): number | undefined =>
        searchRecord(bytes, at, end, ({ commit }) => commit >= first && commit <= last);
      for (let at = search(log === from.log ? from.offset : 0); at !== undefined;) {
        const header = recordHeaderAt(bytes, at)!;
        this.#shareOf(header.vbucket).push(log, at, header.length, 0);
        // A head without its value may be a misplaced copy, and lie in front of other records.
        at = search(at + (hasIntactValue(bytes, at, header) ? header.length : header.headLength));
      }
    }
  }

  #shareOf(vbucket: number): Share {
    let share = this.#shares.get(vbucket);
    if (share === undefined) this.#shares.set(vbucket, (share = []));
    return share;
  }
}

/** Whether a frame that could be read lies after `spot`, given the `end` of the last one. */
function isBefore(spot: Spot, end: Spot): boolean {
  if (end.offset === FILE_HEADER_BYTES) return false;
  return spot.log < end.log || (spot.log === end.log && spot.offset < end.offset);
}

/** Where a log with no manifest starts. */
async function firstCommitIn(disk: Disk, { place, logs, durableCommit }: Survey): Promise<number> {
  for (const { generation } of logs) {
    const file = logFile(place, generation);
    const bytes = await readFile(disk, file.path);
    const header = bytes && findFrameHeader(bytes, FILE_HEADER_BYTES, saltOf(file));
    // Past a damaged first frame, the reader finds its own way from any earlier number.
    if (header !== undefined) return header.offset === FILE_HEADER_BYTES ? header.firstCommit : 1;
  }
  return durableCommit + 1;
}
