/**
 * Follows format 1's log as one chain of frames. A bad frame is damage if the manifest or any later
 * frame claims that it had been synced. Otherwise it is where a crash struck, and the log ends there.
 */
import { FILE_HEADER_BYTES } from '../../../format/file-header.js';
import type { LogEntry } from '../../../format/manifest.js';
import { RecordHeader } from '../../../format/record.js';
import { logFile, type StorePlace } from '../../../wal/folder/store-files.js';
import { type Disk, readFile } from '../../../wal/io/disk.js';
import { unpaddedLength } from '../../../wal/log-padding.js';
import type { DamagedPlace } from '../../../wal/record-check.js';
import { hasOldHeader, oldSaltOf } from './file-header.js';
import {
  findOldFrame,
  hasIntactRecords,
  OLD_FRAME_HEADER_BYTES,
  oldFrameAt,
  type Slot,
  slotsByDirectory,
  slotsByRecords,
} from './log-frame.js';
import { decodeOldHeader, oldLengthOf } from './record.js';

/** No generation grew this long. */
const GENERATION_BYTES_MAX: number = 1024 * 1024 * 1024;

export interface OldChain {
  place: StorePlace;
  logs: readonly LogEntry[];
  /** Undefined if no manifest gives it. */
  firstCommit: number | undefined;
  durableCommit: number;
}

export interface OldGeneration {
  generation: number;
  path: string;
  bytes: Buffer;
  salt: number;
  hasListedLength: boolean;
  /** From here on there is nothing but padding. */
  dataEnd: number;
}

/** `isConfirmed` is false for a record that was picked out of frames that are beyond mending. */
export type RecordVisitor = (
  log: OldGeneration,
  slot: Slot,
  commit: number,
  isConfirmed: boolean,
) => void;

export interface ChainReport {
  lastCommit: number;
  /** Damage to the log's own framing, which has cost nothing. */
  harmless: DamagedPlace[];
  /** Where synced records are gone, with nothing to say whose they were. */
  gaps: DamagedPlace[];
  lastMissingCommit: number;
  /** No frame that could be read follows the last gap. */
  endsInDamage: boolean;
  /** The unfinished write that a crash has left. */
  tear: DamagedPlace | undefined;
}

/** It holds the whole log in memory, as format 1's recovery did. */
export async function followOldChain(
  disk: Disk,
  chain: OldChain,
  visit: RecordVisitor,
): Promise<ChainReport> {
  const report: ChainReport = {
    lastCommit: 0,
    harmless: [],
    gaps: [],
    lastMissingCommit: 0,
    endsInDamage: false,
    tear: undefined,
  };
  const logs = await loadGenerations(disk, chain, report);
  const firstCommits = logs.map(
    ({ bytes, salt }) => oldFrameAt(bytes, FILE_HEADER_BYTES, salt)?.firstCommit,
  );
  let next = chain.firstCommit ?? firstCommitIn(logs);
  let claim = chain.durableCommit;
  let link = 0;
  let hasLookedAhead = false;
  /** The end of the last frame that could be read, and the commit number that came next. */
  let reached = { log: 0, offset: 0, commit: next };

  const searchGap = (toLog: number, toOffset: number, lastCommit: number): void => {
    if (reached.commit > lastCommit) return;
    report.lastMissingCommit = lastCommit;
    for (let index = reached.log; index <= toLog; index++) {
      const offsets = [
        index === reached.log ? reached.offset : 0,
        index === toLog ? toOffset : Infinity,
      ] as const;
      pickRecords(logs[index]!, offsets, [reached.commit, lastCommit], visit);
    }
  };

  chain: for (const [index, log] of logs.entries()) {
    const { bytes, salt, path: file } = log;
    const later = logs.slice(index + 1);
    // Where a later generation takes over, what follows in this one is the rest of a failed write.
    const successor = firstCommits.findIndex((commit, at) => at > index && commit !== undefined);
    const handover = firstCommits[successor];
    const between = logs.slice(index + 1, successor === -1 ? undefined : successor);
    const mayEndHere =
      (log.hasListedLength && later.length > 0) ||
      between.some((each) => each.bytes.length !== FILE_HEADER_BYTES);

    for (let at = FILE_HEADER_BYTES; next !== handover && !(mayEndHere && at >= log.dataEnd);) {
      const found = oldFrameAt(bytes, at, salt);
      const isExpected =
        found?.firstCommit === next && (link === 0 || [0, link].includes(found.previous));
      const header = isExpected ? found : undefined;
      const listed = header && slotsByDirectory(bytes, header);
      const isIntact = listed !== undefined && hasIntactRecords(bytes, header!);
      if (!isIntact) {
        if (!hasLookedAhead) claim = Math.max(claim, highestClaim(log, at, later));
        hasLookedAhead = true;
        if (next > claim) {
          report.tear = tearAt(log, at, later);
          break chain;
        }
      }

      const frame = listed
        ? { slots: listed, end: header!.end }
        : slotsByRecords(bytes, at, next, header);
      link = isIntact ? header!.link : 0;
      if (frame === undefined) {
        const reason = `synced records from commit ${next} on cannot be read`;
        const resumed = findOldFrame(bytes, at + 1, salt);
        next = resumed?.firstCommit ?? handover ?? claim + 1;
        if (bytes.length >= FILE_HEADER_BYTES) report.gaps.push({ file, offset: at, reason });
        report.endsInDamage = true;
        if (resumed === undefined) break;
        at = resumed.offset;
        continue;
      }
      if (header === undefined)
        report.harmless.push({ file, offset: at, reason: 'bad frame header' });
      else if (listed === undefined)
        report.harmless.push({ file, offset: header.directoryAt, reason: 'bad frame directory' });
      searchGap(index, at, next - 1);
      for (const slot of frame.slots) visit(log, slot, next++, true);
      reached = { log: index, offset: frame.end, commit: next };
      report.endsInDamage = false;
      claim = Math.max(claim, header?.durableCommit ?? 0);
      at = frame.end;
    }
  }
  searchGap(logs.length - 1, Infinity, claim);
  report.endsInDamage ||= logs
    .slice(reached.log)
    .some(({ bytes }) => bytes.length < FILE_HEADER_BYTES);
  return { ...report, lastCommit: next - 1 };
}

function pickRecords(
  log: OldGeneration,
  [from, to]: readonly [number, number],
  [firstCommit, lastCommit]: readonly [number, number],
  visit: RecordVisitor,
): void {
  const header = new RecordHeader();
  for (let offset = from; offset < Math.min(to, log.dataEnd); offset++) {
    if (!decodeOldHeader(log.bytes, offset, header)) continue;
    const { commit, vbucket } = header;
    if (commit < firstCommit || commit > lastCommit) continue;
    const length = oldLengthOf(header);
    visit(log, { offset, length, vbucket }, commit, false);
    offset += length - 1;
  }
}

async function loadGenerations(
  disk: Disk,
  { place, logs }: OldChain,
  report: ChainReport,
): Promise<OldGeneration[]> {
  const loaded: OldGeneration[] = [];
  for (const { generation, length } of logs) {
    const identity = logFile(place, generation);
    const { path } = identity;
    const found = await readFile(disk, path, length || GENERATION_BYTES_MAX);
    const bytes = found ?? Buffer.alloc(0);
    if (bytes.length < FILE_HEADER_BYTES) {
      const reason = found === undefined ? 'the file is missing' : 'the file is cut short';
      report.gaps.push({ file: path, offset: bytes.length, reason });
    } else if (!hasOldHeader(bytes, identity)) {
      report.harmless.push({ file: path, offset: 0, reason: 'bad file header' });
    }
    const hasListedLength = length > 0 && bytes.length === length;
    const dataEnd = hasListedLength ? length : unpaddedLength(bytes);
    loaded.push({ generation, path, bytes, salt: oldSaltOf(identity), hasListedLength, dataEnd });
  }
  return loaded;
}

function firstCommitIn(logs: readonly OldGeneration[]): number {
  const firstFrames = logs.map(({ bytes, salt }) => findOldFrame(bytes, FILE_HEADER_BYTES, salt));
  const first = firstFrames.find((frame) => frame !== undefined);
  // Past a damaged first frame, the chain is found again from any earlier number.
  return first?.offset === FILE_HEADER_BYTES ? first.firstCommit : 1;
}

function highestClaim(first: OldGeneration, at: number, later: readonly OldGeneration[]): number {
  let claim = 0;
  for (const log of [first, ...later]) {
    const { bytes, salt } = log;
    let header = findOldFrame(bytes, log === first ? at : FILE_HEADER_BYTES, salt);
    while (header !== undefined) {
      claim = Math.max(claim, header.durableCommit);
      // The header of a failed write may promise more than it got, and hide what replaced it.
      const isWhole = slotsByDirectory(bytes, header) !== undefined;
      const from = isWhole ? header.end : header.offset + OLD_FRAME_HEADER_BYTES;
      header = findOldFrame(bytes, from, salt);
    }
  }
  return claim;
}

function tearAt(
  first: OldGeneration,
  offset: number,
  later: readonly OldGeneration[],
): DamagedPlace | undefined {
  const bytes = later.reduce(
    (sum, { dataEnd }) => sum + Math.max(0, dataEnd - FILE_HEADER_BYTES),
    Math.max(0, first.dataEnd - offset),
  );
  const reason = `${bytes} bytes of an unfinished write; the next open cuts them off`;
  return bytes === 0 ? undefined : { file: first.path, offset, reason };
}
