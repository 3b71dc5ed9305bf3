/** The store as the compactor sees it. */
import { join } from 'node:path';
import type { CompactionHost } from '../../../compaction/host.js';
import { invariant } from '../../../format/invariant.js';
import { SEGMENTS_NAME } from '../../../wal/folder/store-files.js';
import { syncDirectory } from '../../../wal/io/disk.js';
import { segmentsEdit } from '../../../wal/manifest/version.js';
import { sleep } from '../../../wal/io/clock.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Runtime } from '../../runtime/runtime.js';
import { EntryState, NO_ENTRY } from '../keys/key-table.js';
import type { TableLoader } from '../keys/table-loader.js';
import type { VBucket } from '../keys/vbucket.js';
import type { DiskReserve } from '../write/disk-reserve.js';
import type { WritePath } from '../write/write-path.js';
import type { Checkpointer } from './checkpointer.js';
import { DroppedCollections, type DroppedCollectionsDeps } from './dropped-collections.js';

const ENTRIES_PER_SLICE: number = 1024;

interface CompactionHostDeps extends DroppedCollectionsDeps {
  runtime: Runtime;
  health: Health;
  loader: TableLoader;
  reserve: DiskReserve;
  path: WritePath;
  checkpointer: Checkpointer;
}

export function compactionHost(deps: CompactionHostDeps): CompactionHost {
  const { runtime, health, versions, space, catalog, vbuckets } = deps;
  const { loader, reserve, path, checkpointer, segmentLock } = deps;
  const { clock, descriptors, disk, pacer } = runtime;
  const dropped = new DroppedCollections(deps, path.log);

  /** Points each entry at the new segment, and lets go of those whose records are garbage. */
  async function updateTable(vbucket: VBucket): Promise<void> {
    const { table } = vbucket;
    if (table === undefined) return;
    let count = 0;
    for (let entry = table.next(NO_ENTRY); entry !== NO_ENTRY; entry = table.next(entry)) {
      if (count++ % ENTRIES_PER_SLICE === 0) await pacer.pause();
      if (!table.hasRevision(entry)) continue;
      const isKept = vbucket.relocate(entry);
      if (catalog.has(table.collectionId(entry))) {
        if (isKept) continue;
        invariant(table.state(entry) !== EntryState.Live, 'a rewrite keeps every live document');
      }
      vbucket.forget(table, entry);
      path.queue.unlockKey(vbucket.keyId(entry));
    }
    vbucket.endRelocation();
  }

  return {
    clock,
    descriptors,
    health,
    versions,
    space,
    generationBytes: checkpointer.generationBytesMax,
    freeBytes: () => reserve.measure(),
    isDiskShort: () => reserve.isStillShort(),

    async prepare() {
      await path.begin();
      if (dropped.areCheckpointed) await dropped.release();
    },
    hasUnfinishedWork: () => segmentLock.hasUnfinishedWork || dropped.areCheckpointed,
    exclusively: (work) => segmentLock.run(work),
    // A dropped collection stays while it has a tally, since the log may yet refer to its records.
    keptCollectionIds: () => [
      ...catalog.all().map(({ id }) => id),
      ...versions.current.tallies.map(({ collectionId }) => collectionId),
    ],
    planRewrites: (request) => runtime.runJob('planRewrites', request),
    copyPieces: (pieces) => runtime.runJob('copyPieces', pieces),
    syncSegmentNames: () => syncDirectory(disk, join(versions.place.folder, SEGMENTS_NAME)),
    removeAbandonedFiles: () => segmentLock.removeObsoleteFiles(),
    install: (id, segment, runs) =>
      loader.turns.run(async () => {
        segmentLock.checkHeld();
        const vbucket = vbuckets[id]!;
        vbucket.checkRewrite(segment, runs);
        versions.stage(segmentsEdit(versions.current, [[id, segment]]));
        vbucket.compacted(segment, runs);
        await updateTable(vbucket);
      }),

    async checkpointNow(cancellation) {
      await path.begin();
      dropped.note();
      while (path.log.writtenCommit < dropped.lastCommit) await sleep(clock, 1);
      await cancellation.waitFor(checkpointer.checkpointAll(cancellation));
      await cancellation.waitFor(dropped.release());
    },
    requestCheckpoint() {
      if (!dropped.areNoted) dropped.note();
      checkpointer.request();
    },
    isCheckpointRequested: () => checkpointer.hasRequest,
    reviewCheckpoints() {
      if (path.hasBegun) checkpointer.review();
    },
  };
}
