/** The public API. Whatever is exported here keeps working in every later release. */
export * from '../format/errors.js';
export type { ErrorCode } from '../format/error-codes.js';
export { Datatype } from '../format/record.js';
export * from '../format/storage-errors.js';
export * from '../format/subdoc-errors.js';
export type { Cas, CasInput } from './api/arguments.js';
export { Batch } from './api/batch.js';
export { BinaryCollection } from './api/binary-collection.js';
export { Bucket, type BucketStats } from './api/bucket.js';
export { Collection } from './api/collection.js';
export { CollectionManager } from './api/collection-manager.js';
export type {
  CollectionSettings,
  CollectionSpec,
  CreateCollectionOptions,
  CreateCollectionSettings,
  CreateScopeOptions,
  DropCollectionOptions,
  DropScopeOptions,
  GetAllScopesOptions,
  ICollectionSpec,
  ScopeSpec,
  UpdateCollectionOptions,
  UpdateCollectionSettings,
} from './api/collection-manager.js';
export type { OpenOptions, PromoteOptions } from './api/open.js';
export { open, promote } from './sharing/open.js';
export { openTemporary } from './sharing/temporary.js';
export type { CollectionOptions, Schema } from './api/collection-options.js';
export { StructuredTranscoder } from './api/structured-transcoder.js';
export type { CallEvent } from './api/tracing.js';
export type { SharingStats, StoreSettings } from './api/calls/whole-store.js';
export type {
  AppendOptions,
  CallOptions,
  ConditionalOptions,
  DecrementOptions,
  ExistsOptions,
  GetAndLockOptions,
  GetAndTouchOptions,
  GetOptions,
  IncrementOptions,
  InsertOptions,
  PrependOptions,
  RemoveOptions,
  ReplaceOptions,
  TouchOptions,
  UnlockOptions,
  UpdateOptions,
  UpsertOptions,
  WaitOptions,
  WriteOptions,
} from './api/options.js';
export type {
  CounterResult,
  ExistsResult,
  GetResult,
  MutationResult,
  MutationToken,
  MutationTokenJson,
  UpdateResult,
} from './api/results.js';
export type { Scan, ScanId, ScanResult } from './api/scan.js';
export type { KeyScanOptions, ScanOptions } from './api/key-scan.js';
export type { CreateIndexOptions, IndexInfo } from './api/index-definitions.js';
export type { IndexBounds, IndexKey, IndexValue } from './api/index-range.js';
export {
  type FindOneOptions,
  type FindOptions,
  Index,
  type IndexId,
  type IndexRow,
} from './api/index-reads.js';
export type { CountOptions, GetManyOptions, RemoveAllOptions } from './api/many-documents.js';
export { Snapshot, type SnapshotCollection } from './api/snapshot.js';
export {
  Transaction,
  type TransactionCollection,
  type TransactionOptions,
} from './api/transaction.js';
export {
  MutationState,
  PrefixScan,
  RangeScan,
  SamplingScan,
  ScanTerm,
  type ScanType,
} from './api/scan-types.js';
export { Scope } from './api/scope.js';
export { CouchbaseList } from './api/structures/list.js';
export { CouchbaseMap } from './api/structures/map.js';
export { CouchbaseQueue, type PopOptions } from './api/structures/queue.js';
export { CouchbaseSet } from './api/structures/set.js';
export type { StructureOptions } from './api/structures/structure-document.js';
export type {
  LookupInOptions,
  LookupInResult,
  LookupInResultEntry,
} from './api/subdoc/lookup-in.js';
export { LookupInMacro, MutateInMacro } from './api/subdoc/macros.js';
export {
  type MutateInOptions,
  type MutateInResult,
  type MutateInResultEntry,
  StoreSemantics,
} from './api/subdoc/mutate-in.js';
export { LookupInSpec, MutateInSpec } from './api/subdoc/specs.js';
export {
  DefaultTranscoder,
  RawBinaryTranscoder,
  RawJsonTranscoder,
  RawStringTranscoder,
  type Transcoder,
} from './api/transcoders.js';
export type { HealthReport } from '../wal/tasks/health.js';
export {
  type BackupResult,
  type CollectionStats,
  type CompactResult,
  DurabilityLevel,
  type IndexProgress,
  type RecoveryReport,
  type ScrubStats,
  type SnapshotStats,
  type TransactionStats,
  type StatsOptions,
  type VBucketStats,
} from './store/index.js';
export type { BackupOptions, CompactOptions } from './api/bucket.js';
export type { CheckpointEvent, CompactionEvent, FlushEvent } from '../wal/tasks/diagnostics.js';
export type { MigrationProgress } from './migration/migrate.js';
export type { Progress } from '../wal/tasks/cancellation.js';
export { ChangeFeed, type ChangesOptions } from './api/change-feed.js';
export type { Change, DeletionChange, DropChange, MutationChange } from './api/changes.js';
export type {
  GetAllReplicasOptions,
  GetAnyReplicaOptions,
  GetReplicaResult,
  LookupInAllReplicasOptions,
  LookupInAnyReplicaOptions,
  LookupInReplicaResult,
} from './api/replica-reads.js';
export type { ReplicaStats } from './replication/link.js';
