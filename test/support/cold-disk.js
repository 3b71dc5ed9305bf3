// A runtime whose disk is so slow that a store reads its records through the thread pool.
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { systemClock } from '../../dist/wal/io/clock.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';

/** Only a read on the main thread moves its monotonic clock. `seen.beforePooled` can hold the others up. */
export function coldRuntime() {
  const seen = { blocking: 0, pooled: 0, aheadSeconds: 0, beforePooled() {} };
  const disk = {
    ...nodeDisk,
    read(...args) {
      seen.blocking++;
      return nodeDisk.read(...args);
    },
    async readAsync(...args) {
      seen.pooled++;
      await seen.beforePooled();
      return nodeDisk.readAsync(...args);
    },
  };
  const clock = {
    ...systemClock,
    now: () => Date.now() + 1000 * seen.aheadSeconds,
    monotonic: () => 5 * seen.blocking,
  };
  return { runtime: { ...nodeRuntime(), clock, disk }, seen };
}
