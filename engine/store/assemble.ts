/** Builds the parts of a store from the bottom up, and gives each what it uses. */
import { ExpiryBound } from './keys/expiry-bound.js';
import { Codebooks } from '../../format/codec/codebook.js';
import type { Run } from '../../format/manifest.js';
import { ValueFiles } from '../../wal/values/value-files.js';
import { keptCollectionIds } from './background/dropped-collections.js';
import { OrderKeeper } from './background/order-keeper.js';
import { ReadMeter } from './keys/read-meter.js';
import { KeyOrder } from './order/key-order.js';
import { ExpiredMarks } from './read/expired-marks.js';
import { CodebookTrainer } from './write/codebook-trainer.js';
import { ValuePacker } from './write/value-packer.js';
import { type CompactionLimits, Compactor } from '../../compaction/compactor.js';
import { SpaceAccounts } from '../../compaction/space.js';
import type { CorruptionError } from '../../format/storage-errors.js';
import { Tallies } from '../../format/summary.js';
import { CommitPositions } from '../../wal/commit-positions.js';
import type { FolderHold } from '../../wal/folder/folder-lock.js';
import type { ScratchFolder } from '../../wal/folder/scratch-folder.js';
import { LogFiles } from '../../wal/log-files.js';
import type { Versions } from '../../wal/manifest/versions.js';
import { unixSeconds } from '../../wal/io/clock.js';
import type { Health } from '../../wal/tasks/health.js';
import type { Runtime } from '../runtime/runtime.js';
import { BackgroundTimer } from './background/background-timer.js';
import { Checkpointer, generationBytesOf } from './background/checkpointer.js';
import { compactionHost } from './background/compaction-host.js';
import { LongCalls } from './background/long-calls.js';
import { SegmentLock } from './background/segment-lock.js';
import { Calls } from './calls.js';
import { LiveCatalog } from './catalog/catalog.js';
import { StoreEvents } from './events.js';
import { Expirer } from './expiry/expirer.js';
import { ExpiryPager } from './expiry/expiry-pager.js';
import { LogFollower } from './history/log-follower.js';
import { KeyStates } from './keys/key-states.js';
import { replayInto } from './history/replay.js';
import { LookupLoader } from './keys/lookup-loader.js';
import { RecordCache } from './keys/record-cache.js';
import { VBucket } from './keys/vbucket.js';
import type { Mending } from './keys/mending.js';
import { Mender } from './mending/mender.js';
import { Scrubber } from './mending/scrubber.js';
import { Prepares } from './prepare/prepares.js';
import { ReadView } from './read/read-view.js';
import { RecordReader } from './read/record-reader.js';
import { ValueReader } from './read/value-reader.js';
import { ReplicaTarget } from './replica/replica-target.js';
import type { Role } from './role.js';
import { gatherStats } from './stats.js';
import type { Store } from './store.js';
import { CasClock } from './write/cas-clock.js';
import { CatalogWriter } from './write/catalog-write.js';
import { DiskReserve } from './write/disk-reserve.js';
import { DocumentWriter } from './write/document-writer.js';
import { KeyClaims } from './write/key-claims.js';
import { Stager } from './write/stager.js';
import { PLAIN_WRITE } from './write/write-op.js';
import { WritePath } from './write/write-path.js';
import { IndexKeeper } from './indexing/index-keeper.js';
import { PastRevisions } from './isolation/past-revisions.js';
import { RangeWatch } from './isolation/range-watch.js';
import { Snapshot } from './isolation/snapshot.js';
import { TransactionRunner } from './isolation/transaction-runner.js';
import { type LiveIndex, LiveIndexes } from './order/live-indexes.js';
import { Indexer } from './write/indexer.js';
import { Origins } from './write/origins.js';
import { TuplePledges } from './write/tuple-pledges.js';
import { closeInOrder } from './closing.js';
import type { Watchers } from './write/publisher.js';
import { TupleHolders } from './read/tuple-holders.js';

export interface StoreLimits extends CompactionLimits {
  cacheBytes: number;
  logBytesMax: number;
  /** For a store that is closed only to change its role: a replay is quicker than a checkpoint. */
  keepsLogAtClose?: boolean;
  /** 0 leaves damage to be found by readers. */
  scrubBytesPerSecond: number;
}

/** A folder that has been claimed, and whose manifest has been read. */
interface OpenFolder {
  runtime: Runtime;
  lock: FolderHold;
  health: Health;
  versions: Versions;
  role: Role;
  manifestDamage: CorruptionError[];
  /** Only a read-only store has one. */
  scratch?: ScratchFolder;
}

/** It replays the log, and writes nothing. */
export async function assembleStore(
  { runtime, lock, health, versions, role, manifestDamage, scratch }: OpenFolder,
  limits: StoreLimits,
): Promise<Store> {
  const { disk, clock, pacer, descriptors } = runtime;
  const { place, current: stored } = versions;
  const { folder } = place;
  const generationBytes = generationBytesOf(limits.logBytesMax);
  const events = new StoreEvents();
  const calls = new Calls(folder, pacer);

  // What the store holds: as the last checkpoint left it, and then as the log goes on.
  const catalog = new LiveCatalog(stored.catalog);
  const tallies = new Tallies(stored.tallies);
  const logFiles = new LogFiles(place, runtime);
  const commits = new CommitPositions(() => versions.current.checkpointedCommit);
  const casClock = new CasClock(stored.casCeiling);
  const cache = new RecordCache(limits.cacheBytes);
  const states = new KeyStates();
  const expiries = new ExpiryBound();
  const shared = { readers: runtime, place, logFiles, catalog, cache, expiries };
  const vbuckets = stored.segments.map(
    (segment, id) => new VBucket(id, segment, stored.failoverLogs[id]!.uuids[0]!, shared),
  );
  const meter = new ReadMeter(clock, descriptors);
  const restore = (damaged: Run | undefined): Promise<void> => orderKeeper.restore(damaged);
  const mending: Mending = {
    get hasDonors() {
      return mender.hasDonors;
    },
    mayMend: (damage) => mender.mayMend(damage),
    attribute: (damage, record) => mender.attribute(damage, record),
    mend: (damage) => mender.mend(damage),
    valueOf: (record) => mender.valueOf(record),
  };
  const loadDoubtful = (): Promise<unknown> =>
    Promise.all(
      vbuckets.filter(({ tail }) => tail.firstUnknown !== -1).map((each) => loader.load(each)),
    );
  const order = new KeyOrder(
    { runtime, health, versions, meter, mending, restore, loadDoubtful },
    limits.cacheBytes,
  );
  const { end, tornBytes, damage } = await replayInto(runtime, versions, {
    logFiles,
    commits,
    vbuckets,
    tallies,
    catalog,
    order,
  });
  expiries.recount(vbuckets);
  const recovery = {
    closedCleanly: stored.closed,
    replayedRecords: end.lastCommit - stored.checkpointedCommit,
    tornBytes,
    damage: [...manifestDamage, ...damage],
  };
  for (const error of recovery.damage) health.notify(error);
  const indexes = new LiveIndexes(catalog, versions, order);
  const space = new SpaceAccounts({ vbuckets, tallies, catalog, logFiles, versions });

  // Reading. A part reaches one that is built after it only through a callback.
  const values = new ValueFiles(runtime, place);
  const codebooks = new Codebooks(() => versions.current.codebooks);
  const decoding = {
    codebooks,
    onMalformed: (error: Error): void => void health.noteIfDamage(error),
  };
  const loader: LookupLoader = new LookupLoader({
    runtime,
    health,
    place,
    catalog,
    tallies,
    vbucketCount: vbuckets.length,
    mending,
    onStaleIndex: (vbucket) => checkpointer.rebuildIndex(vbucket),
  });
  const reader = new RecordReader({
    health,
    versions,
    vbuckets,
    loader,
    meter,
    cache,
    decoding,
    mending,
  });
  const valueReader = new ValueReader({ health, versions, meter, cache, values, mending });
  const marks = new ExpiredMarks(clock);
  const view: ReadView = new ReadView({
    runtime,
    health,
    calls,
    catalog,
    vbuckets,
    states,
    loader,
    reader,
    valueReader,
    order,
    marks,
    expiries,
    decoding,
    mending,
    onExpired: (expired) => expirer.notice(expired),
  });

  const holders = new TupleHolders({
    pacer,
    calls,
    vbuckets,
    loader,
    order,
    indexes,
    reader,
    view,
  });

  // Writing.
  const watchers: Watchers = new Set();
  const origins = new Origins(clock);
  const reserve = new DiskReserve({ disk, folder, health, space });
  const room = {
    hasRoom: (): boolean => !trainer.holdsWriters && checkpointer.hasRoom(),
    review(): void {
      reserve.logged(log.bytesWritten);
      checkpointer.review();
    },
  };
  const path: WritePath = new WritePath(
    {
      runtime,
      lock,
      health,
      role,
      events,
      versions,
      logFiles,
      commits,
      catalog,
      tallies,
      vbuckets,
      casClock,
      states,
      cache,
      order,
      loader,
      room,
      watchers,
    },
    end,
    generationBytes,
  );
  const { queue, log } = path;
  const persisted = (): Promise<void> => path.persisted();
  const preparer: Prepares = new Prepares({
    clock,
    health,
    events,
    role,
    catalog,
    vbuckets,
    commits,
    states,
    loader,
    versions,
    reader,
    valueReader,
    view,
    values,
    path,
    order,
    indexer: () => indexer,
  });
  const claims = new KeyClaims({
    role,
    catalog,
    vbuckets,
    states,
    loader,
    reader,
    valueReader,
    view,
    queue,
  });
  const onRelease = (): void => queue.admit();
  const trainer: CodebookTrainer = new CodebookTrainer(
    { clock, pacer, health, versions, catalog, tallies, onRelease },
    generationBytes,
  );
  const packer = new ValuePacker({ versions, catalog, codebooks, trainer });
  const fill = (index: LiveIndex): Promise<void> => indexKeeper.fill(index);
  const pledges = new TuplePledges({ calls, pacer, catalog, states, view });
  const indexer: Indexer = new Indexer({
    pacer,
    indexes,
    states,
    loader,
    view,
    holders,
    pledges,
    claims,
    fill,
  });
  const rangeWatch = new RangeWatch(watchers);
  const stager = new Stager({
    guards: rangeWatch,
    indexer,
    versions,
    states,
    claims,
    packer,
    casClock,
    reserve,
    path,
    preparer,
  });
  const writer = new DocumentWriter({
    origins,
    clock,
    calls,
    states,
    packer,
    queue,
    claims,
    stager,
    persisted,
  });
  const catalogWriter = new CatalogWriter({ versions, catalog, path, preparer });
  const expirer = new Expirer({ health, role, catalog, marks, queue, claims, stager });

  // Indexes, snapshots and transactions.
  const reading = { clock, pacer, calls, catalog, vbuckets, states, indexes, reader, view };
  const indexKeeper: IndexKeeper = new IndexKeeper({
    ...reading,
    holders,
    health,
    role,
    watchers,
    versions,
    tallies,
    order,
    path,
    changeCatalog: (edit, controls) => catalogWriter.change(edit, controls),
  });
  const snapshotDeps = {
    ...reading,
    marks,
    past: new PastRevisions({ view, reader, valueReader, watchers }),
  };
  const transactions = new TransactionRunner({
    ...reading,
    queue,
    claims,
    stager,
    preparer,
    path,
    writer,
    origins,
    rangeWatch,
  });

  // Work in the background.
  const segmentLock = new SegmentLock(runtime, versions, health);
  const orderKeeper: OrderKeeper = new OrderKeeper({
    runtime,
    health,
    role,
    versions,
    order,
    segmentLock,
    scratch,
    freeBytes: () => reserve.freeBytes(),
    keptCollectionIds: () => keptCollectionIds(catalog, versions),
    indexSpaces: () => indexes.spaces,
    checkpoint: () => checkpoint(),
  });
  const checkpointer: Checkpointer = new Checkpointer(
    {
      runtime,
      health,
      role,
      versions,
      logFiles,
      vbuckets,
      space,
      loader,
      reserve,
      path,
      values,
      order,
      orderKeeper,
      segmentLock,
      mending,
      mayCheckpoint: () => compactor.mayCheckpoint(),
      onCheckpointed: () => compactor.review(),
    },
    generationBytes,
  );
  const checkpoint = (): Promise<void> => checkpointer.checkpointAll();
  const compactor: Compactor = new Compactor(
    compactionHost({
      runtime,
      health,
      versions,
      catalog,
      tallies,
      vbuckets,
      space,
      loader,
      reserve,
      path,
      segmentLock,
      checkpointer,
      orderKeeper,
      values,
    }),
    limits,
  );
  const pager = new ExpiryPager({
    runtime,
    health,
    role,
    catalog,
    vbuckets,
    loader,
    reader,
    expiries,
    view,
    expirer,
  });
  const timer = new BackgroundTimer({ clock, health, log, generationBytes, pager, compactor });
  const longCalls = new LongCalls({
    runtime,
    health,
    versions,
    logFiles,
    catalog,
    space,
    reserve,
    path,
    pager,
    compactor,
  });

  const mender: Mender = new Mender({
    runtime,
    health,
    role,
    versions,
    logFiles,
    commits,
    vbuckets,
    tallies,
    expiries,
    loader,
    values,
    order,
    orderKeeper,
    segmentLock,
    compactor,
    checkpoint,
    onUnplaced: () => scrubber.hurry(),
  });
  const scrubber: Scrubber = new Scrubber(
    {
      runtime,
      health,
      versions,
      logFiles,
      mender,
      onStaleIndex: (id) => checkpointer.rebuildIndex(vbuckets[id]!),
    },
    role.isReadOnly ? 0 : limits.scrubBytesPerSecond,
    end.lastCommit === 0,
  );

  // Other copies, and the change feed.
  const onUnpinned = (): void => {
    if (!versions.hasRemovableFiles || health.failure !== undefined) return;
    // What cannot be removed now is tried again by the compactor, which reports the failure.
    calls.finishBeforeClose(segmentLock.removeObsoleteFiles()).catch(() => undefined);
  };
  const follower = new LogFollower({
    runtime,
    events,
    versions,
    vbuckets,
    logFiles,
    commits,
    casClock,
    path,
    values,
    decoding,
    mending,
    checkpoint,
    onUnpinned,
  });
  const replica = new ReplicaTarget({
    runtime,
    health,
    role,
    calls,
    versions,
    catalog,
    tallies,
    vbuckets,
    commits,
    casClock,
    cache,
    loader,
    order,
    values,
    decoding,
    view,
    path,
    catalogWriter,
    segmentLock,
    checkpointer,
    compactor,
  });

  health.onFailure = () => events.emit('failed');
  lock.onLost = (error) => {
    calls.refuse(error);
    health.fail(error);
  };
  lock.onRetaken = () => events.emit('relocked');
  events.on('written', () => timer.wake());
  if (role.isReadOnly) await Promise.all([timer.stop(), compactor.stop()]);

  const whenOpen = <Result>(call: () => Promise<Result>): Promise<Result> => {
    calls.checkOpen();
    return call();
  };
  let closing: Promise<void> | undefined;
  return {
    folder,
    runtime,
    health,
    events,
    catalog,
    tallies,
    vbuckets,
    generationBytes,
    view,
    writer,
    follower,
    replica,
    mender,
    scrubber,
    prepares: preparer,
    indexes: indexKeeper,
    holders,
    pledges,
    transactions,
    snapshot: () => new Snapshot(snapshotDeps),
    settings: () => versions.current.settings,
    nowSeconds: () => unixSeconds(clock),
    checkOpen: () => calls.checkOpen(),
    finishBeforeClose: (call) => calls.finishBeforeClose(call),
    pendingWrites: () => queue.unsettled,
    changeCatalog: (edit, controls = PLAIN_WRITE) =>
      whenOpen(() => calls.finishBeforeClose(catalogWriter.change(edit, controls))),
    begin: () => path.begin(),
    persisted,
    checkpoint,
    compact: (options) => whenOpen(() => longCalls.compact(options)),
    backup: (target, options) => whenOpen(() => longCalls.backup(target, options)),
    pinFiles: () => whenOpen(() => longCalls.pinFiles()),
    stats(options) {
      if (closing !== undefined) throw calls.closedError();
      return gatherStats(
        {
          health,
          catalog,
          tallies,
          vbuckets,
          logFiles,
          space,
          cache,
          reader,
          path,
          checkpointer,
          compactor,
          order,
          orderKeeper,
          recovery,
          scrubber,
          past: snapshotDeps.past,
          transactions,
        },
        options,
      );
    },
    close: () =>
      (closing ??= closeInOrder(
        {
          calls,
          checkpointer,
          compactor,
          events,
          expirer,
          indexKeeper,
          loader,
          lock,
          logFiles,
          longCalls,
          mender,
          order,
          origins,
          pager,
          path,
          preparer,
          scrubber,
          segmentLock,
          states,
          timer,
          trainer,
          values,
          vbuckets,
        },
        limits.keepsLogAtClose,
      )),
  };
}
