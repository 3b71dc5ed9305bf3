/** The store as the compactor sees it. */
import type { ValueFiles } from '../../../wal/values/value-files.js';
import type { OrderKeeper } from './order-keeper.js';
import { join } from 'node:path';
import type { CompactionHost } from '../../../compaction/host.js';
import { SEGMENTS_NAME } from '../../../wal/folder/store-files.js';
import { syncDirectory } from '../../../wal/io/disk.js';
import { segmentsEdit } from '../../../wal/manifest/version.js';
import { sleep } from '../../../wal/io/clock.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import type { DiskReserve } from '../write/disk-reserve.js';
import type { WritePath } from '../write/write-path.js';
import type { Checkpointer } from './checkpointer.js';
import {
  DroppedCollections,
  type DroppedCollectionsDeps,
  keptCollectionIds,
} from './dropped-collections.js';

interface CompactionHostDeps extends DroppedCollectionsDeps {
  runtime: Runtime;
  health: Health;
  loader: LookupLoader;
  reserve: DiskReserve;
  path: WritePath;
  checkpointer: Checkpointer;
  orderKeeper: OrderKeeper;
  values: ValueFiles;
}

export function compactionHost(deps: CompactionHostDeps): CompactionHost {
  const { runtime, health, versions, space, catalog, vbuckets } = deps;
  const { loader, reserve, path, checkpointer, segmentLock, values, orderKeeper } = deps;
  const { clock, descriptors, disk } = runtime;
  const dropped = new DroppedCollections(deps, path.log);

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
      if (!dropped.areCheckpointed) return;
      await dropped.release();
      await orderKeeper.mergeAll();
    },
    hasUnfinishedWork: () => segmentLock.hasUnfinishedWork || dropped.areCheckpointed,
    exclusively: (work) => segmentLock.run(work),
    keptCollectionIds: () => keptCollectionIds(catalog, versions),
    planRewrites: (request) => runtime.runJob('planRewrites', request),
    copyPieces: (pieces) => runtime.runJob('copyPieces', pieces),
    syncSegmentNames: () => syncDirectory(disk, join(versions.place.folder, SEGMENTS_NAME)),
    removeAbandonedFiles: () => segmentLock.removeObsoleteFiles(),
    install: (id, segment) =>
      loader.turns.run(async () => {
        segmentLock.checkHeld();
        const vbucket = vbuckets[id]!;
        vbucket.checkRewrite(segment);
        await loader.takeRewrite(vbucket, segment, () =>
          versions.stage(segmentsEdit(versions.current, [[id, segment]])),
        );
      }),
    surveyValues: (survey) => runtime.runJob('surveyValues', survey),
    rewriteValues: (rewrite) => runtime.runJob('rewriteValues', rewrite),
    installValueFiles(valueFiles) {
      segmentLock.checkHeld();
      versions.stage({ valueFiles });
      values.keepOnly(valueFiles);
    },
    mergeAllRuns: () => orderKeeper.mergeAll(),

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
