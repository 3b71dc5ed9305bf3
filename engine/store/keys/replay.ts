/** Brings a store's state from its last checkpoint to the end of its log, loading no key table. */
import { decodeCatalog } from '../../../format/manifest.js';
import { hasIntactValue, NO_VBUCKET, RecordHeader } from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { addToSummary, type Tallies } from '../../../format/summary.js';
import type { CommitPositions } from '../../../wal/commit-positions.js';
import type { LogFiles } from '../../../wal/log-files.js';
import { forEachRecord, type Frame, identifyRecord } from '../../../wal/log-reader.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { type Replay, replayLog } from '../../../wal/recovery.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { VBucket } from './vbucket.js';

/** As the last checkpoint left them. The replay fills them in. */
interface ReplayTargets {
  logFiles: LogFiles;
  commits: CommitPositions;
  vbuckets: readonly VBucket[];
  tallies: Tallies;
  catalog: LiveCatalog;
}

export async function replayInto(
  runtime: Runtime,
  { place, current: manifest }: Versions,
  { logFiles, commits, vbuckets, tallies, catalog }: ReplayTargets,
): Promise<Replay> {
  const record = new RecordHeader();
  // Each catalog record holds the whole catalog, so only the last one counts.
  let lastCatalog: { frame: Frame; at: number } | undefined;

  const replay = await replayLog(
    runtime.disk,
    runtime.pacer,
    place,
    manifest,
    logFiles,
    (frame, generation) => {
      forEachRecord(frame, (at, id, length) => {
        commits.push(generation.positionOf(at));
        if (id === NO_VBUCKET) {
          if (frame.header.firstCommit > manifest.durableCommit) lastCatalog = { frame, at };
          return;
        }
        const vbucket = vbuckets[id];
        if (vbucket === undefined) {
          throw new CorruptionError(frame.log.path, at, `the store has no vBucket ${id}`);
        }
        if (identifyRecord(frame, at, record)) {
          addToSummary(vbucket.summary, record);
          tallies.add(record);
        } else {
          // It keeps its place in the tail, where the vBucket's load will meet it and fail.
          vbucket.summary.highSeqno++;
        }
        vbucket.assignedSeqno = vbucket.summary.highSeqno;
        vbucket.logged(vbucket.assignedSeqno, generation.positionOf(at), length);
      });
    },
  );

  if (lastCatalog !== undefined) {
    const { frame, at } = lastCatalog;
    const { bytes, path } = frame.log;
    const logged =
      identifyRecord(frame, at, record) &&
      hasIntactValue(bytes, at, record) &&
      decodeCatalog(bytes.subarray(at + record.valueOffset, at + record.length));
    if (!logged) throw new CorruptionError(path, at, 'the list of collections cannot be read');
    catalog.replace(logged);
  }
  return replay;
}
