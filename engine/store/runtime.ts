import type { Clock } from '../../wal/clock.js';
import type { DescriptorCache } from '../../wal/descriptor-cache.js';
import type { Disk } from '../../wal/disk.js';
import type { Pacer } from '../../wal/pacer.js';
import type { JobInput, JobName, JobOutput } from './jobs.js';

/** Everything outside a store that it depends on. Open stores share one; the harness has its own. */
export interface Runtime {
  disk: Disk;
  /** Whether a library that does its own I/O would see the same files as `disk`. */
  hasRealFiles?: boolean;
  clock: Clock;
  pacer: Pacer;
  descriptors: DescriptorCache;
  randomBytes(count: number): Buffer;
  runJob<Name extends JobName>(name: Name, input: JobInput<Name>): Promise<JobOutput<Name>>;
}
