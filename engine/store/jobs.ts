/** The long-running work that leaves the main thread: plain functions of a disk and plain data. */
import { writeCheckpoint } from '../../wal/checkpoint.js';
import type { Disk } from '../../wal/disk.js';
import { rebuildIndex } from '../../wal/index-writer.js';

const jobs = { writeCheckpoint, rebuildIndex };

export type JobName = keyof typeof jobs;
export type JobInput<Name extends JobName> = Parameters<(typeof jobs)[Name]>[1];
export type JobOutput<Name extends JobName> = Awaited<ReturnType<(typeof jobs)[Name]>>;

export function runJobOn<Name extends JobName>(
  disk: Disk,
  name: Name,
  input: JobInput<Name>,
): Promise<JobOutput<Name>> {
  const job = jobs[name] as (disk: Disk, input: JobInput<Name>) => Promise<JobOutput<Name>>;
  return job(disk, input);
}
