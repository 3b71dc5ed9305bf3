/** The long-running work that leaves the main thread: plain functions of a disk and plain data. */
import { rewriteValues, surveyValues } from '../../compaction/value-survey.js';
import { mergeRuns } from '../../wal/runs/run-merge.js';
import { rebuildRun } from '../../wal/runs/run-rebuild.js';
import { takeCensuses } from '../../compaction/census.js';
import { planRewrites } from '../../compaction/plan.js';
import { clearBackupFolder, finishBackupFolder } from '../../wal/backup/backup-folder.js';
import { soundValueFiles, tidyBackup } from '../../wal/backup/earlier-backup.js';
import { digestLog, placeRecords } from '../../wal/backup/log-places.js';
import { gatherRuns } from '../../wal/backup/run-update.js';
import { updateSegments } from '../../wal/backup/segment-update.js';
import { writeCheckpoint } from '../../wal/checkpoint.js';
import { seekCommit } from '../../wal/segments/commit-seek.js';
import { type Disk, removeFiles } from '../../wal/io/disk.js';
import { copyPieces } from '../../wal/io/file-copy.js';
import { type FolderStamp, stampedDisk } from '../../wal/folder/guarded-disk.js';
import { rebuildIndex } from '../../wal/segments/index-writer.js';
import { judgeLog, judgeSegments } from '../../wal/record-check.js';
import {
  appendPieces,
  extendIndexes,
  readPieces,
  seekSeqnos,
} from '../../wal/segments/segment-transfer.js';
import { scrubFile } from '../../wal/scrub/scrub-files.js';
import { scrubSegments } from '../../wal/scrub/scrub-segments.js';
import { searchValue } from '../../wal/values/value-search.js';
import { convertSegments } from '../migration/convert-segments.js';
import { readOldLog } from '../migration/format-1/log.js';
import { findWrongSegment } from '../migration/wrong-files.js';

const jobs = {
  writeCheckpoint,
  rebuildIndex,
  seekCommit,
  planRewrites,
  copyPieces,
  surveyValues,
  rewriteValues,
  mergeRuns,
  rebuildRun,
  judgeSegments,
  judgeLog,
  scrubSegments,
  scrubFile,
  searchValue,
  removeFiles,
  finishBackupFolder,
  clearBackupFolder,
  soundValueFiles,
  digestLog,
  placeRecords,
  updateSegments,
  gatherRuns,
  tidyBackup,
  seekSeqnos,
  readPieces,
  appendPieces,
  takeCensuses,
  extendIndexes,
  readOldLog,
  findWrongSegment,
  convertSegments,
};

export type JobName = keyof typeof jobs;
export type JobInput<Name extends JobName> = Parameters<(typeof jobs)[Name]>[1];
export type JobOutput<Name extends JobName> = Awaited<ReturnType<(typeof jobs)[Name]>>;

export function runJobOn<Name extends JobName>(
  disk: Disk,
  name: Name,
  input: JobInput<Name>,
  stamps: readonly FolderStamp[] = [],
): Promise<JobOutput<Name>> {
  const job = jobs[name] as (disk: Disk, input: JobInput<Name>) => Promise<JobOutput<Name>>;
  return job(stampedDisk(disk, stamps), input);
}
