/** Brings a store's state from its last checkpoint to the end of its log, loading no key lookup. */
import { hashKey } from '../../../format/key-hash.js';
import { changesKeys } from '../../../format/order/key-changes.js';
import type { KeyOrder } from '../order/key-order.js';
import { decodeCatalogChange } from '../../../format/manifest.js';
import {
  ENTRIES_VBUCKET,
  hasIntactValue,
  isProvisional,
  NO_VBUCKET,
  RecordHeader,
} from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { addToSummary, type Tallies } from '../../../format/summary.js';
import type { CommitPositions } from '../../../wal/commit-positions.js';
import type { Generation, LogFiles } from '../../../wal/log-files.js';
import {
  forEachLoggedEntry,
  forEachRecord,
  type Frame,
  identifyRecord,
} from '../../../wal/log-reader.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { type Replay, replayLog } from '../../../wal/recovery.js';
import type { Runtime } from '../../runtime/runtime.js';
import { followsFrom } from '../catalog/catalog-change.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { VBucket } from '../keys/vbucket.js';

/** As the last checkpoint left them. The replay fills them in. */
interface ReplayTargets {
  logFiles: LogFiles;
  commits: CommitPositions;
  vbuckets: readonly VBucket[];
  tallies: Tallies;
  catalog: LiveCatalog;
  order: KeyOrder;
}

export function replayInto(
  runtime: Runtime,
  { place, current: manifest }: Versions,
  { logFiles, commits, vbuckets, tallies, catalog, order }: ReplayTargets,
): Promise<Replay> {
  const record = new RecordHeader();

  let lastGeneration: Generation | undefined;
  return replayLog(runtime.disk, runtime.pacer, place, manifest, logFiles, (frame, generation) => {
    const { bytes, path } = frame.log;
    if (generation !== lastGeneration) order.seal();
    lastGeneration = generation;
    forEachRecord(frame, (at, id, length) => {
      commits.push(generation.positionOf(at));
      if (id === NO_VBUCKET) {
        if (frame.header.firstCommit > manifest.durableCommit) applyChange(catalog, frame, at);
        return;
      }
      if (id === ENTRIES_VBUCKET) {
        const { lastCommit } = commits;
        const note = (entries: Buffer, entryAt: number): void =>
          order.entryChanged(entries, entryAt, lastCommit);
        if (!forEachLoggedEntry(frame, at, note)) order.loseEntries();
        return;
      }
      const vbucket = vbuckets[id];
      if (vbucket === undefined) {
        throw new CorruptionError(path, at, `the store has no vBucket ${id}`);
      }
      const { summary, tail } = vbucket;
      const position = generation.positionOf(at);
      const seqno = ++vbucket.assignedSeqno;
      if (!identifyRecord(frame, at, record)) {
        // It keeps its place in the tail, where the vBucket's load will meet it and fail.
        tail.pushUnknown(position, length);
        summary.highSeqno++;
        summary.totalBytes += length;
        order.doubt = {
          commit: commits.lastCommit,
          error: new CorruptionError(path, at, 'bad record header'),
        };
        return;
      }
      if (record.seqno !== seqno || record.vbucket !== id) {
        throw new CorruptionError(path, at, `the record is not the next of vBucket ${id}`);
      }
      const keyAt = at + record.headerLength;
      tail.push(
        record,
        hashKey(place.hashSeed, record.collectionId, bytes, keyAt, record.keyLength),
        position,
      );
      if (!isProvisional(record.kind)) tail.show(tail.count - 1);
      addToSummary(summary, record);
      tallies.add(record);
      if (changesKeys(record)) order.changed(record, bytes, keyAt);
    });
  });
}

/** Each change rests on the one before, so none can be passed over. */
function applyChange(catalog: LiveCatalog, frame: Frame, at: number): void {
  const { bytes, path } = frame.log;
  const record = new RecordHeader();
  const change =
    identifyRecord(frame, at, record) &&
    hasIntactValue(bytes, at, record) &&
    decodeCatalogChange(bytes.subarray(at + record.headLength, at + record.length));
  if (!change || !followsFrom(change, catalog.current))
    throw new CorruptionError(path, at, 'the list of collections cannot be read');
  catalog.apply(change);
}
