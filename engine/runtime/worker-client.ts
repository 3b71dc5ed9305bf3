/** The one worker thread that all stores share. It starts on demand and ends when left idle. */
import { once } from 'node:events';
import { clearTimeout, setTimeout } from 'node:timers';
import { Worker } from 'node:worker_threads';
import { StorageError } from '../../format/storage-errors.js';
import type { FolderStamp } from '../../wal/folder/guarded-disk.js';
import { SerialQueue } from '../../wal/tasks/serial-queue.js';
import type { JobInput, JobName, JobOutput } from './jobs.js';
import { type JobReply, unpackError } from './worker-messages.js';

const IDLE_MS_MAX: number = 10_000;

/** Jobs keep their data in buffers, so V8's default of 48 would be resident memory for nothing. */
const YOUNG_HEAP_MB: number = 6;

const queue: SerialQueue = new SerialQueue();
let worker: Worker | undefined;
let idleTimer: NodeJS.Timeout | undefined;

export function runInWorker<Name extends JobName>(
  name: Name,
  input: JobInput<Name>,
  stamps?: FolderStamp[],
): Promise<JobOutput<Name>> {
  return queue.run(async () => {
    clearTimeout(idleTimer);
    let reply: JobReply;
    try {
      // The service's own flags, such as --input-type or a loader, are not meant for this script.
      worker ??= new Worker(new URL('./worker.js', import.meta.url), {
        execArgv: [],
        resourceLimits: { maxYoungGenerationSizeMb: YOUNG_HEAP_MB },
      });
      worker.ref();
      worker.postMessage({ name, input, stamps });
      [reply] = (await once(worker, 'message')) as [JobReply];
    } catch (cause) {
      stopWorker();
      throw new StorageError(`the worker thread failed: ${(cause as Error).message}`, { cause });
    }
    worker.unref();
    idleTimer = setTimeout(stopWorker, IDLE_MS_MAX).unref();
    if ('error' in reply) throw unpackError(reply.error);
    return reply.output as JobOutput<Name>;
  });
}

function stopWorker(): void {
  void worker?.terminate();
  worker = undefined;
}
