/**
 * Ends the parts of a store: first the calls and the background work, then the writes, then the files.
 * The folder is released last, also after a failure.
 */
import type { Compactor } from '../../compaction/compactor.js';
import type { FolderHold } from '../../wal/folder/folder-lock.js';
import type { LogFiles } from '../../wal/log-files.js';
import type { ValueFiles } from '../../wal/values/value-files.js';
import type { BackgroundTimer } from './background/background-timer.js';
import type { Checkpointer } from './background/checkpointer.js';
import type { LongCalls } from './background/long-calls.js';
import type { SegmentLock } from './background/segment-lock.js';
import type { Calls } from './calls.js';
import type { StoreEvents } from './events.js';
import type { Expirer } from './expiry/expirer.js';
import type { ExpiryPager } from './expiry/expiry-pager.js';
import type { IndexKeeper } from './indexing/index-keeper.js';
import type { KeyStates } from './keys/key-states.js';
import type { LookupLoader } from './keys/lookup-loader.js';
import type { VBucket } from './keys/vbucket.js';
import type { Mender } from './mending/mender.js';
import type { Scrubber } from './mending/scrubber.js';
import type { KeyOrder } from './order/key-order.js';
import type { Prepares } from './prepare/prepares.js';
import type { CodebookTrainer } from './write/codebook-trainer.js';
import type { Origins } from './write/origins.js';
import type { WritePath } from './write/write-path.js';

interface ClosingParts {
  calls: Calls;
  checkpointer: Checkpointer;
  compactor: Compactor;
  events: StoreEvents;
  expirer: Expirer;
  indexKeeper: IndexKeeper;
  loader: LookupLoader;
  lock: FolderHold;
  logFiles: LogFiles;
  longCalls: LongCalls;
  mender: Mender;
  order: KeyOrder;
  origins: Origins;
  pager: ExpiryPager;
  path: WritePath;
  preparer: Prepares;
  scrubber: Scrubber;
  segmentLock: SegmentLock;
  states: KeyStates;
  timer: BackgroundTimer;
  trainer: CodebookTrainer;
  values: ValueFiles;
  vbuckets: readonly VBucket[];
}

/** With `keepsLog` there is no last checkpoint. */
export async function closeInOrder(
  parts: ClosingParts,
  keepsLog: boolean | undefined,
): Promise<void> {
  await stopWork(parts);
  try {
    await finishWrites(parts, keepsLog);
  } finally {
    await releaseFiles(parts);
  }
}

async function stopWork(parts: ClosingParts): Promise<void> {
  const { calls } = parts;
  calls.close();
  parts.indexKeeper.stop(calls.closedError());
  parts.expirer.stop();
  parts.timer.stop();
  parts.events.emit('closing');
  await Promise.allSettled([
    parts.longCalls.stop(calls.closedError()),
    parts.compactor.stop(),
    parts.pager.stop(),
    parts.trainer.stop(),
    parts.scrubber.stop(),
    parts.mender.stop(),
  ]);
  // A long call that was cancelled while it waited for the lock has left its turn in the queue.
  await parts.segmentLock.idle();
  await calls.finished();
  await parts.order.idle();
}

async function finishWrites(
  { path, expirer, preparer, events, checkpointer, lock }: ClosingParts,
  keepsLog: boolean | undefined,
): Promise<void> {
  await path.queue.idle();
  await expirer.finish();
  preparer.stop();
  await events.emitAndWait('drained');
  await path.queue.idle();
  await path.stopRenewing();
  await checkpointer.stop(keepsLog);
  await path.close();
  lock.check();
}

async function releaseFiles(parts: ClosingParts): Promise<void> {
  await parts.events.emitAndWait('closed');
  await parts.mender.close();
  await parts.loader.turns.idle();
  parts.logFiles.closeReaders();
  parts.order.close();
  parts.values.keepOnly([]);
  for (const vbucket of parts.vbuckets) vbucket.closeReader();
  parts.states.unlockAll();
  parts.origins.rest();
  await parts.lock.release();
}
