import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { systemClock } from '../../wal/io/clock.js';
import { DescriptorCache } from '../../wal/io/descriptor-cache.js';
import { unless } from '../../wal/io/disk.js';
import { nodeDisk } from '../../wal/io/node-disk.js';
import { Pacer } from '../../wal/tasks/pacer.js';
import type { Runtime } from './runtime.js';
import { runInWorker } from './worker-client.js';
import { checkNotBundled } from './own-files.js';

const DESCRIPTORS_MAX: number = 4096;
/** Assumed where the limit cannot be read. If it is too high, the first EMFILE corrects it. */
const DESCRIPTOR_LIMIT_ASSUMED: number = 4096;

let shared: Runtime | undefined;

export function nodeRuntime(): Runtime {
  if (shared === undefined) checkNotBundled();
  shared ??= {
    disk: nodeDisk,
    clock: systemClock,
    pacer: new Pacer(systemClock),
    descriptors: new DescriptorCache(systemClock, descriptorBudget()),
    randomBytes,
    runJob: runInWorker,
  };
  return shared;
}

/** A third of the process's limit: the rest is the service's, for its sockets and files. */
function descriptorBudget(): number {
  const limits = unless(['ENOENT', 'EACCES'], () => readFileSync('/proc/self/limits', 'latin1'));
  const limit = Number(limits?.match(/^Max open files +(\d+)/m)?.[1] ?? DESCRIPTOR_LIMIT_ASSUMED);
  return Math.min(DESCRIPTORS_MAX, Math.floor(limit / 3));
}
