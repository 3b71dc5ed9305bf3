import type { Clock } from '../../wal/io/clock.js';
import type { DescriptorCache } from '../../wal/io/descriptor-cache.js';
import type { Disk } from '../../wal/io/disk.js';
import type { FolderHold } from '../../wal/folder/folder-lock.js';
import type { FolderStamp } from '../../wal/folder/guarded-disk.js';
import type { Pacer } from '../../wal/tasks/pacer.js';
import type { JobInput, JobName, JobOutput } from './jobs.js';

/** Everything outside a store that it depends on. Open stores share one; the harness has its own. */
export interface Runtime {
  disk: Disk;
  clock: Clock;
  pacer: Pacer;
  descriptors: DescriptorCache;
  randomBytes(count: number): Buffer;
  /** The job uses the folders of `stamps` only while they are their owners'. */
  runJob<Name extends JobName>(
    name: Name,
    input: JobInput<Name>,
    stamps?: FolderStamp[],
  ): Promise<JobOutput<Name>>;
}

/** The runtime for whoever holds a folder: on either thread, it stops once that folder is lost. */
export function ownersRuntime(runtime: Runtime, lock: FolderHold): Runtime {
  return {
    ...runtime,
    disk: lock.disk,
    async runJob<Name extends JobName>(
      name: Name,
      input: JobInput<Name>,
      stamps: FolderStamp[] = [],
    ): Promise<JobOutput<Name>> {
      try {
        return await runtime.runJob(name, input, [...stamps, lock.stamp()]);
      } catch (error) {
        // If the folder is lost, that is the cause, whatever the job ran into.
        lock.check();
        throw error;
      }
    },
  };
}
