// Stores on real files whose clock runs fast and can be moved, and whose disk can be made to fail.
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { openOn } from '../../dist/engine/api/open.js';
import { runJobOn } from '../../dist/engine/runtime/jobs.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { systemClock } from '../../dist/wal/io/clock.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { onReaching } from '../../dist/wal/tasks/failpoints.js';
import { asUserSeesIt, storePath } from './store.js';

export { Failpoint } from '../../dist/wal/tasks/failpoints.js';

const SPEED_UP = 50;

export class Rig {
  dir = storePath();
  errors = [];
  /** Added to the wall clock. */
  aheadSeconds = 0;
  /** Stands between the store and its worker. `run` carries out the job and gives its result. */
  aroundJob = (run) => run();
  /** Replaces calls of the disk. With any, jobs run on this thread. */
  disk = {};
  #disarms = [];

  /** Sets a handler, which may wait or throw, until `disarm`. It hears every store of the process. */
  at(failpoint, handler) {
    this.#disarms.push(onReaching(failpoint, handler));
  }

  /** Sets `aroundJob` for one job: the one that follows the first arrival at `failpoint`. */
  aroundJobAfter(failpoint, around) {
    this.at(failpoint, () => {
      this.disarm();
      const usual = this.aroundJob;
      this.aroundJob = (run) => {
        this.aroundJob = usual;
        return around(run);
      };
    });
  }

  disarm() {
    for (const disarm of this.#disarms.splice(0)) disarm();
  }

  async open(options, dir = this.dir) {
    const real = nodeRuntime();
    const disk = new Proxy(nodeDisk, { get: (_, name) => this.disk[name] ?? nodeDisk[name] });
    const clock = {
      ...systemClock,
      now: () => Date.now() + 1000 * this.aheadSeconds,
      // Only background timers: timeouts keep their length, so a busy machine fails no call.
      after: (ms, callback, how) =>
        systemClock.after(how?.keepAlive === false ? ms / SPEED_UP : ms, callback, how),
    };
    const runJob = async (name, input, stamps) =>
      this.aroundJob(() =>
        Object.keys(this.disk).length === 0
          ? real.runJob(name, input, stamps)
          : runJobOn(disk, name, structuredClone(input), stamps),
      );
    const onError = (error) => this.errors.push(error);
    const owner = await openOn({ ...real, disk, clock, runJob }, dir, { onError, ...options });
    this.bucket = await asUserSeesIt(owner, options);
    this.docs = this.bucket.defaultCollection();
    return this;
  }

  async reopen(options) {
    await this.bucket.close();
    return this.open(options);
  }
}

/** Runs `work(rig)` on a new store, and closes whichever bucket the rig then has. */
export async function inRig(options, work) {
  const rig = await new Rig().open(options);
  try {
    await work(rig);
  } finally {
    rig.disarm();
    await rig.bucket.close();
  }
}

export function filesIn(dir) {
  return readdirSync(dir, { recursive: true }).filter(
    (name) => statSync(join(dir, name), { throwIfNoEntry: false })?.isFile() ?? false,
  );
}

export function bytesIn(dir) {
  const sizeOf = (name) => statSync(join(dir, name), { throwIfNoEntry: false })?.size ?? 0;
  return filesIn(dir).reduce((sum, name) => sum + sizeOf(name), 0);
}

export function systemError(code, syscall) {
  return Object.assign(new Error(`${code}: as the test asked, ${syscall}`), { code, syscall });
}
