/** Replaying the log when a store opens, and making it safe to append to after a crash. */
import { claimedCommit } from './witness.js';
import { saltOf } from '../format/file-header.js';
import { encodeFrameHeader, frameLength, frameLink } from '../format/log-frame.js';
import type { Manifest } from '../format/manifest.js';
import type { CorruptionError } from '../format/storage-errors.js';
import type { Disk } from './io/disk.js';
import type { Generation, LogFiles } from './log-files.js';
import { type Frame, LogReader, throwIfUnconfined } from './log-reader.js';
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
  unclaimedFrames: Frame[];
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
  const reader = await LogReader.open(disk, chain, (found) => {
    throwIfUnconfined(found);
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
  const unclaimedBytes = unclaimedFrames.reduce((sum, frame) => sum + frameLength(frame.header), 0);
  const end = {
    lastCommit: reader.nextCommit - 1,
    link: reader.link,
    durableCommit: reader.durableCommit,
    durablePosition: (generations.at(-1)?.end ?? 0) - unclaimedBytes,
    unclaimedFrames,
  };
  return { end, tornBytes: reader.tornBytes, damage };
}

/**
 * Starts a new generation with a copy of the unclaimed frames, and cuts the old ones off before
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
  const { lastCommit, durablePosition } = end;
  const { nextGeneration } = versions.current;
  const fresh = files.describe(nextGeneration, durablePosition, lastCommit);
  const salt = saltOf(fresh.file);
  let link = 0;
  const copies = end.unclaimedFrames.map(({ log, header }) => {
    const copy = Buffer.from(
      log.bytes.subarray(header.offset, header.offset + frameLength(header)),
    );
    encodeFrameHeader({ ...header, previous: link, offset: fresh.length }, copy, salt);
    link = frameLink(copy, 0);
    fresh.length += copy.length;
    return copy;
  });
  await files.create(fresh, copies);

  files.closeReaders();
  for (const generation of files.generations) {
    if (generation.end <= durablePosition) continue;
    generation.length = generation.offsetOf(Math.max(durablePosition, generation.start));
    generation.lastCommit = end.durableCommit;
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
    unclaimedFrames: [],
  };
}
