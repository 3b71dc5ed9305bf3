/**
 * Follows format 1's log as one chain of frames. A bad frame is damage if the manifest or any later
 * frame claims that it had been synced. Otherwise it is where a crash struck, and the log ends there.
 */
import { FILE_HEADER_BYTES } from '../../../format/file-header.js';
import type { LogEntry } from '../../../format/manifest.js';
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

export interface ChainVisitor {
  record(log: OldGeneration, slot: Slot, commit: number): void;
  /** Damage to the log's own framing, which has cost nothing. */
  harmless(place: DamagedPlace): void;
  /** Synced records before this commit number are gone, and nothing says whose they were. */
  gap(place: DamagedPlace, nextCommit: number): void;
}

/** It holds the whole log in memory, as format 1's recovery did. */
export async function followOldChain(
  disk: Disk,
  chain: OldChain,
  visitor: ChainVisitor,
): Promise<{ lastCommit: number; tornBytes: number }> {
  const logs = await loadGenerations(disk, chain, visitor);
  const firstCommits = logs.map(
    ({ bytes, salt }) => oldFrameAt(bytes, FILE_HEADER_BYTES, salt)?.firstCommit,
  );
  let next = chain.firstCommit ?? firstCommitIn(logs);
  let claim = chain.durableCommit;
  let link = 0;
  let hasLookedAhead = false;

  for (const [index, log] of logs.entries()) {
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
        if (next > claim) return { lastCommit: next - 1, tornBytes: bytesFrom(log, at, later) };
      }

      const frame = listed
        ? { slots: listed, end: header!.end }
        : slotsByRecords(bytes, at, next, header);
      link = isIntact ? header!.link : 0;
      if (frame === undefined) {
        const reason = `synced records from commit ${next} on cannot be read`;
        const resumed = findOldFrame(bytes, at + 1, salt);
        next = resumed?.firstCommit ?? handover ?? claim + 1;
        visitor.gap({ file, offset: at, reason }, next);
        if (resumed === undefined) break;
        at = resumed.offset;
        continue;
      }
      if (header === undefined) visitor.harmless({ file, offset: at, reason: 'bad frame header' });
      else if (listed === undefined)
        visitor.harmless({ file, offset: header.directoryAt, reason: 'bad frame directory' });
      for (const slot of frame.slots) visitor.record(log, slot, next++);
      claim = Math.max(claim, header?.durableCommit ?? 0);
      at = frame.end;
    }
  }
  return { lastCommit: next - 1, tornBytes: 0 };
}

async function loadGenerations(
  disk: Disk,
  { place, logs }: OldChain,
  visitor: ChainVisitor,
): Promise<OldGeneration[]> {
  const loaded: OldGeneration[] = [];
  for (const { generation, length } of logs) {
    const identity = logFile(place, generation);
    const { path } = identity;
    const found = await readFile(disk, path, length || GENERATION_BYTES_MAX);
    const bytes = found ?? Buffer.alloc(0);
    if (bytes.length < FILE_HEADER_BYTES) {
      const reason = found === undefined ? 'the file is missing' : 'the file is cut short';
      const isLast = generation === logs.at(-1)!.generation;
      // The chain shows what any earlier generation held, by the commit numbers that it skips.
      visitor.gap({ file: path, offset: bytes.length, reason }, isLast ? Infinity : 0);
    } else if (!hasOldHeader(bytes, identity)) {
      visitor.harmless({ file: path, offset: 0, reason: 'bad file header' });
    }
    const hasListedLength = length > 0 && bytes.length === length;
    const dataEnd = hasListedLength ? length : unpaddedLength(bytes);
    loaded.push({ generation, path, bytes, salt: oldSaltOf(identity), hasListedLength, dataEnd });
  }
  return loaded;
}

function firstCommitIn(logs: readonly OldGeneration[]): number {
  const firstFrames = logs.map(({ bytes, salt }) => findOldFrame(bytes, FILE_HEADER_BYTES, salt));
  return firstFrames.find((frame) => frame !== undefined)?.firstCommit ?? 1;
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

function bytesFrom(first: OldGeneration, at: number, later: readonly OldGeneration[]): number {
  return later.reduce(
    (sum, { dataEnd }) => sum + Math.max(0, dataEnd - FILE_HEADER_BYTES),
    Math.max(0, first.dataEnd - at),
  );
}
