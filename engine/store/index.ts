/** The store's face. Code outside this folder imports nothing else from it. */
export { DEFAULT_LIMITS, openStore } from './open-store.js';
export { settingsEdit, type StoreOptions } from './store-options.js';
export type { Store } from './store.js';
export type {
  CollectionStats,
  RecoveryReport,
  StatsOptions,
  StoreStats,
  VBucketStats,
} from './stats.js';

export {
  CollectionName,
  DEFAULT_NAME,
  findCollection,
  initialCatalog,
  type KnownCollection,
  LiveCatalog,
} from './catalog/catalog.js';
export {
  checkName,
  createCollection,
  createScope,
  dropCollection,
  dropScope,
  ensureCollection,
} from './catalog/catalog-edits.js';

export { checkKey, KeyProbe } from './keys/key-probe.js';
export type { VBucketInfo } from './keys/vbucket.js';

export {
  BEYOND,
  type Bound,
  KeyCursor,
  type KeyRange,
  type KeyStream,
  orderingOf,
  rangeAfter,
  rangeOfPrefix,
} from './order/key-cursor.js';
export type { LiveIndex } from './order/live-indexes.js';

export { type DocumentView, keep, NO_BODY, viewOf } from './read/document-view.js';
export { FoundRecord, type Later } from './read/found-record.js';
export { type ReadView, recommitInProgress } from './read/read-view.js';
export type { CollectionFilter, Reader, Recommit } from './read/reader.js';
export { type Decoding, parsedJson, StoredRecord } from './read/stored-record.js';
export { isBlank } from './read/tombstone-lookup.js';

export { checkBatchSize } from './write/batch-write.js';
export type { Edit, Stamp } from './write/document-edit.js';
export { detachMutation, type Mutation } from './write/document-write.js';
export type { HeldLocks, Writer } from './write/document-writer.js';
export { DurabilityLevel } from './write/durability-level.js';
export { checkedTuples } from './write/entry-list.js';
export { notFound, type Target } from './write/key-claims.js';
export { Origins } from './write/origins.js';
export type { Pledge, Witness } from './write/tuple-pledges.js';
export type { Change } from './write/stager.js';
export { type EncodedValue, shapedValue, textOf } from './write/value-packer.js';
export { PLAIN_WRITE, type Revision, type WriteControls } from './write/write-op.js';
export { DURABLE_SHARE } from './write/write-queue.js';
export type { Quorum } from './prepare/prepares.js';

export type { IndexProgress } from './indexing/index-filler.js';
export type { SnapshotStats } from './isolation/past-revisions.js';
export type { Snapshot } from './isolation/snapshot.js';
export { Transaction } from './isolation/transaction.js';
export { TRANSACTION_MS_MAX, type TransactionStats } from './isolation/transaction-runner.js';

export { branchOf } from './history/branches.js';
export {
  branched,
  commonSeqno,
  reachedIndex,
  type VBucketHistory,
} from './history/failover-log.js';
export type { History } from './history/history.js';
export type { LogFollower } from './history/log-follower.js';
export { Stretch } from './history/stretch.js';

export { type BackupOptions, type BackupResult, copyPinned } from './backup/backup.js';
export { type FilePin, type PinnedFiles, pinnedManifest } from './backup/pin.js';
export type { CompactResult } from './background/long-calls.js';

export { SET_ASIDE_NAME, setAsideFiles } from './replica/set-aside.js';
export { prepareId, type ReceivedPrepares } from './replica/sent-prepares.js';
export { changeBetween, followsFrom, withChange } from './catalog/catalog-change.js';
export type { DamageScreen } from './history/segment-snapshot.js';
export type { SecondTry } from './keys/mending.js';
export type { Donor, RecordRequest } from './mending/record-mender.js';
export type { ScrubStats } from './mending/scrubber.js';
