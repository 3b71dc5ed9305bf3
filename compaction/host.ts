/** All that the compactor needs of a store. */
import type { Segment, ValueFile } from '../format/manifest.js';
import type { ValueList } from '../format/value-map.js';
import type { CopyPiece } from '../wal/io/file-copy.js';
import type { Versions } from '../wal/manifest/versions.js';
import type { Cancellation } from '../wal/tasks/cancellation.js';
import type { RetrySetting } from '../wal/tasks/retry-loop.js';
import type { Plan, PlanRequest } from './plan.js';
import type { SpaceAccounts } from './space.js';
import type { ValueRewrite, ValueSurvey } from './value-survey.js';

export interface CompactionHost extends RetrySetting {
  /** The segments, the settings, and ids for new segments. */
  readonly versions: Versions;
  readonly space: SpaceAccounts;
  /** The most that one generation of the log holds, and so the size of a usual checkpoint. */
  readonly generationBytes: number;

  freeBytes(): number;
  /** Whether writes of documents are refused for lack of room, or are about to be. */
  isDiskShort(): boolean;

  /** Makes the store ready to be written to. It must come before any of the calls below. */
  prepare(): Promise<void>;
  /** Whether `prepare` and `exclusively` have work left over from an earlier call. */
  hasUnfinishedWork(): boolean;
  /** Runs `work` while nothing else changes a segment. What it has installed is then saved. */
  exclusively<Result>(work: () => Promise<Result>): Promise<Result>;
  /** The collections whose records a rewrite must keep. */
  keptCollectionIds(): number[];
  planRewrites(request: PlanRequest): Promise<Plan[]>;
  copyPieces(pieces: CopyPiece[]): Promise<void>;
  /** Makes the names of new segment files durable. */
  syncSegmentNames(): Promise<void>;
  removeAbandonedFiles(): Promise<void>;
  /** Puts a segment in use: a rewrite, or else the same file counted anew. */
  install(vbucket: number, segment: Segment): Promise<void>;
  surveyValues(survey: ValueSurvey): Promise<Map<number, ValueList>>;
  rewriteValues(rewrite: ValueRewrite): Promise<ValueFile>;
  installValueFiles(files: ValueFile[]): void;
  /** Leaves one run, with no key that is gone. */
  mergeAllRuns(): Promise<void>;

  /** Compaction sees only what is checkpointed. This moves the whole log into the segments. */
  checkpointNow(cancellation: Cancellation): Promise<void>;
  /** Has the same done in the background. */
  requestCheckpoint(): void;
  isCheckpointRequested(): boolean;
  /** Called when `mayCheckpoint` could give another answer. */
  reviewCheckpoints(): void;
}
