/** One process on simulated hardware. The engine that runs on it is the real one. */
import { resolve } from 'node:path';
import type { Bucket } from '../../../engine/api/bucket.js';
import { openOn, type OpenOptions } from '../../../engine/api/open.js';
import {
  type JobInput,
  type JobName,
  type JobOutput,
  runJobOn,
} from '../../../engine/runtime/jobs.js';
import type { Runtime } from '../../../engine/runtime/runtime.js';
import { packError, unpackError } from '../../../engine/runtime/worker-messages.js';
import { type Clock, sleep } from '../../../wal/io/clock.js';
import { DescriptorCache } from '../../../wal/io/descriptor-cache.js';
import type { Disk } from '../../../wal/io/disk.js';
import type { FolderStamp } from '../../../wal/folder/guarded-disk.js';
import { Pacer } from '../../../wal/tasks/pacer.js';
import { SerialQueue } from '../../../wal/tasks/serial-queue.js';
import type { Random } from '../random.js';
import { STORAGE_EVENTS, type StorageCounts, zeroCounts } from '../storage-counts.js';
import { Violation } from '../violation.js';
import { SimulatedClock } from './clock.js';
import { SimulatedDisk } from './disk.js';
import { Gauge } from './gauge.js';
import type { Image } from './image.js';

export const STORE_FOLDER: string = resolve('/data/store');
export const BACKUPS_FOLDER: string = resolve('/backups');
export const FIRST_BOOT_MS: number = Date.UTC(2024, 0, 1);

/** Stands between the engine and its disk, or its caller. Tests plant their bugs with it. */
export interface Tampering {
  disk?(disk: SimulatedDisk): Disk;
  /** Sees each job's input on its way to the worker, and may change it. */
  jobInput?(name: JobName, input: unknown): void;
  /** Likewise for what a job gives back. */
  jobOutput?(name: JobName, output: unknown): void;
  /** Replaces methods of each bucket as it is opened. */
  bucket?(bucket: Bucket): void;
}

export class Machine {
  readonly clock: SimulatedClock;
  readonly disk: SimulatedDisk;
  readonly gauge: Gauge;
  readonly runtime: Runtime;
  readonly #tampering: Tampering;

  constructor(
    image: Image,
    nowMs: number,
    random: Random,
    tampering: Tampering = {},
    counts: StorageCounts = zeroCounts(STORAGE_EVENTS),
  ) {
    this.clock = new SimulatedClock(nowMs, random.pick([0.001, 0.02, 0.4]));
    this.disk = new SimulatedDisk(image, this.clock, random.fork());
    this.disk.shortRate = random.pick([0, 0, 0.2]);
    this.#tampering = tampering;
    this.gauge = new Gauge(this.disk, STORE_FOLDER, counts);
    this.runtime = createRuntime(this, this.clock, random, tampering);
  }

  /** Call it, and use the bucket, only inside `run`. */
  async open(options?: OpenOptions, folder: string = STORE_FOLDER): Promise<Bucket> {
    // The troubles of a simulated disk are no cause for a warning from the real process.
    const bucket = await openOn(this.runtime, folder, { onError() {}, ...options });
    this.#tampering.bucket?.(bucket);
    return bucket;
  }

  run<Result>(task: () => Promise<Result>): Promise<Result> {
    return this.clock.run(task);
  }

  /** A backup's failed sync is no concern of the store's. */
  get hasFailedSync(): boolean {
    return this.disk.failures.some(
      ({ kind, path }) =>
        (kind === 'sync' || kind === 'syncDirectory') && path.startsWith(STORE_FOLDER),
    );
  }

  /** A failed sync has made the cache lose writes, so a kill promises no more than a power cut. */
  get hasLossyCache(): boolean {
    return this.disk.revertsAfterFailedSync && this.hasFailedSync;
  }

  /** What a kill would leave now: the cache with all that is dirty in it. */
  image(): Image {
    return this.disk.files.image();
  }

  /** Checks that a closed bucket, or an open that failed, has left nothing behind. */
  async checkAtRest(): Promise<void> {
    await sleep(this.clock, 0);
    const { openPaths, misuses } = this.disk;
    if (misuses.length > 0) throw new Violation('liveness', `bad descriptor: ${misuses[0]}`);
    if (openPaths.length > 0) throw new Violation('liveness', `left open: ${openPaths.join(', ')}`);
    if (this.clock.isKeptAlive) {
      throw new Violation('liveness', 'a timer or a disk call outlives the bucket');
    }
  }
}

export function createRuntime(
  hardware: { disk: SimulatedDisk; gauge: Gauge },
  clock: Clock,
  random: Random,
  tampering: Tampering,
): Runtime {
  const disk = tampering.disk?.(hardware.disk) ?? hardware.disk;
  const entropy = random.fork();
  const worker = new SerialQueue();
  return {
    disk,
    clock,
    pacer: new Pacer(clock),
    descriptors: new DescriptorCache(clock, random.pick([4, 64])),
    randomBytes: (count) => entropy.bytes(count),
    // As with the real worker, jobs take turns and only copies cross over.
    runJob: <Name extends JobName>(name: Name, input: JobInput<Name>, stamps?: FolderStamp[]) =>
      worker.run(async (): Promise<JobOutput<Name>> => {
        const copy = structuredClone(input);
        tampering.jobInput?.(name, copy);
        await sleep(clock, entropy.fraction());
        try {
          const output = structuredClone(await runJobOn(disk, name, copy, stamps));
          hardware.gauge.jobEnded(name, input);
          tampering.jobOutput?.(name, output);
          return output;
        } catch (error) {
          throw unpackError(packError(error as Error));
        } finally {
          await sleep(clock, entropy.fraction());
        }
      }),
  };
}
