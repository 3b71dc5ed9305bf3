/** Replaying the log when a store opens, and making it safe to append to after a crash. */
import { claimedCommit } from './witness.js';
import { saltOf } from '../format/file-header.js';
import { encodeMovedFrameHeader, frameLength, frameLink } from '../format/log-frame.js';
import type { Manifest } from '../format/manifest.js';
import { RecordHeader } from '../format/record.js';
import type { CorruptionError } from '../format/storage-errors.js';
import type { Disk } from './io/disk.js';
import type { Generation, LogFiles } from './log-files.js';
import {
  forEachRecord,
  type Frame,
  identifyRecord,
  isOfUnreadableFrames,
  LogReader,
  throwIfUnconfined,
} from './log-reader.js';
import type { Versions } from './manifest/versions.js';
import type { Pacer } from './tasks/pacer.js';
import type { StorePlace } from './folder/store-files.js';

/** Where a replayed log ends. */
export interface LogEnd {
  lastCommit: number;
  /** What the next frame stores as `previous`. */
  link: number;
  /** Known to have been synced. The frames after it may exist only in the page cache. */
  durableCommit: number;
  durablePosition: number;
  /** Those frames, and before them any that they need in their own generation. */
  movingFrames: Frame[];
}

export interface Replay {
  end: LogEnd;
  tornBytes: number;
  damage: CorruptionError[];
}

/** Visits every frame after the checkpoint and fills in `files`. It writes nothing. */
export async function replayLog(
  disk: Disk,
  pacer: Pacer,
  place: StorePlace,
  manifest: Manifest,
  files: LogFiles,
  visit: (frame: Frame, generation: Generation) => void,
): Promise<Replay> {
  const { logs, checkpointedCommit } = manifest;
  const durableCommit = await claimedCommit(disk, place, manifest);
  const damage: CorruptionError[] = [];
  const chain = { place, logs, firstCommit: checkpointedCommit + 1, durableCommit };
  let lostFile: CorruptionError | undefined;
  const reader = await LogReader.open(disk, chain, (found) => {
    if (isOfUnreadableFrames(found.error)) throw lostFile ?? found.error;
    // The claim will show whether the file had any record.
    if (found.extent === 'unknown' && claimsEveryWrite(manifest)) lostFile ??= found.error;
    else throwIfUnconfined(found);
    damage.push(found.error);
  });

  const { generations } = files;
  const addGeneration = (): void => {
    const previous = generations.at(-1);
    const { generation } = logs[generations.length]!;
    const lastCommit = previous?.lastCommit ?? checkpointedCommit;
    generations.push(files.describe(generation, previous?.end ?? 0, lastCommit));
  };

  const isUnclaimed = (frame: Frame): boolean => frame.header.firstCommit > reader.durableCommit;
  let recent: Frame[] = [];
  for (const frame of reader.frames()) {
    while (generations.at(-1)?.file.fileId !== frame.log.fileId) addGeneration();
    files.active.length += frameLength(frame.header);
    files.active.lastCommit = reader.nextCommit - 1;
    visit(frame, files.active);
    if (recent.length > 0 && !isUnclaimed(recent[0]!)) recent = recent.filter(isUnclaimed);
    if (isUnclaimed(frame)) recent.push(frame);
    const pause = pacer.pause();
    if (pause !== undefined) await pause;
  }
  while (generations.length < logs.length) addGeneration();

  const unclaimedFrames = recent.filter(isUnclaimed);
  const [first] = unclaimedFrames;
  const index = first === undefined ? 0 : reader.logs.indexOf(first.log);
  const firstCommit = (generations[index - 1]?.lastCommit ?? checkpointedCommit) + 1;
  const lenders =
    first === undefined
      ? []
      : await pacer.finish(lendingFrames(reader, firstCommit, unclaimedFrames));
  const end = {
    lastCommit: reader.nextCommit - 1,
    link: reader.link,
    durableCommit: reader.durableCommit,
    durablePosition: (generations.at(-1)?.end ?? 0) - bytesOf(unclaimedFrames),
    movingFrames: [...lenders, ...unclaimedFrames],
  };
  return { end, tornBytes: reader.tornBytes, damage };
}

/** As in a store that was closed, and in a backup that nobody has opened for writing. */
function claimsEveryWrite({ closed, backup, branches }: Manifest): boolean {
  return closed || (Boolean(backup) && backup?.branch === branches.at(-1)?.id);
}

/**
 * The frames that must move with the unclaimed ones, since no generation may end between a commit
 * and the value that it borrows. `firstCommit` starts the generation of the first unclaimed frame.
 */
function* lendingFrames(
  reader: LogReader,
  firstCommit: number,
  unclaimed: readonly Frame[],
): Generator<void, Frame[]> {
  const { log, header } = unclaimed[0]!;
  let needed = header.offset;
  for (const frame of unclaimed) {
    if (frame.log === log) needed = Math.min(needed, firstOffsetNeededBy(frame));
    yield;
  }
  if (needed === header.offset) return [];
  const earlier: Frame[] = [];
  for (const frame of reader.reread(log, firstCommit).frames()) {
    if (frame.header.offset >= header.offset) break;
    earlier.push(frame);
    yield;
  }
  let index = earlier.length;
  while (index > 0 && needed < (earlier[index]?.header ?? header).offset) {
    needed = Math.min(needed, firstOffsetNeededBy(earlier[--index]!));
    yield;
  }
  return earlier.slice(index);
}

/** The frame's own offset, or that of the earliest value that it borrows. */
function firstOffsetNeededBy(frame: Frame): number {
  const record = new RecordHeader();
  let first = frame.header.offset;
  forEachRecord(frame, (at) => {
    if (identifyRecord(frame, at, record)) first = Math.min(first, record.valueOffsetFrom(at));
  });
  return first;
}

function bytesOf(frames: readonly Frame[]): number {
  return frames.reduce((sum, { header }) => sum + frameLength(header), 0);
}

/**
 * Starts a new generation with a copy of the moving frames, and cuts the old ones off before
 * them. The caller saves the new version before it appends.
 *
 * Syncing those frames where they are would not do: after a failed sync the cache still serves
 * pages that it will never write. Nor would rewriting them in place, where a second crash could
 * tear a group that was acknowledged as durable. And appending to the old file could bring frames
 * beyond the tear back into the chain.
 */
export async function restartLog(
  versions: Versions,
  files: LogFiles,
  end: LogEnd,
): Promise<LogEnd> {
  const { lastCommit, movingFrames } = end;
  const cut = (files.generations.at(-1)?.end ?? 0) - bytesOf(movingFrames);
  const { nextGeneration } = versions.current;
  const fresh = files.describe(nextGeneration, cut, lastCommit);
  const salt = saltOf(fresh.file);
  let link = 0;
  const copies = movingFrames.map(({ log, header }) => {
    const copy = Buffer.from(
      log.bytes.subarray(header.offset, header.offset + frameLength(header)),
    );
    encodeMovedFrameHeader({ ...header, previous: link, offset: fresh.length }, copy, salt);
    link = frameLink(copy, 0);
    fresh.length += copy.length;
    return copy;
  });
  await files.create(fresh, copies);

  files.closeReaders();
  for (const generation of files.generations) {
    if (generation.end <= cut) continue;
    generation.length = generation.offsetOf(Math.max(cut, generation.start));
    generation.lastCommit = movingFrames[0]!.header.firstCommit - 1;
  }
  files.generations = [...files.generations.filter((generation) => !generation.isEmpty), fresh];
  const logs = files.generations.map((generation) => ({
    generation: generation.file.fileId,
    length: generation === fresh ? 0 : generation.length,
  }));
  versions.stage({ logs, nextGeneration: nextGeneration + 1 });
  return {
    lastCommit,
    link,
    durableCommit: lastCommit,
    durablePosition: fresh.end,
    movingFrames: [],
  };
}
