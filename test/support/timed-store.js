// Stores on real files whose clock moves only when a test moves it. Nothing here loses power, so a
// sync is just a turn of the event loop, which a test can hold up.
import { rmSync } from 'node:fs';
import { setImmediate as turn } from 'node:timers/promises';
import { DurabilityLevel } from 'settledb';
import { openOn } from '../../dist/engine/api/open.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { asUserSeesIt, rejects, storePath } from './store.js';

/** The Unix second at which every manual clock starts. */
export const START = 1_800_000_000;
export const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority };

class ManualClock {
  #elapsedMs = 0;
  #originMs = 1000 * START;
  #timers = new Set();

  now = () => this.#originMs + this.#elapsedMs;
  monotonic = () => this.#elapsedMs;
  nextTurn = (callback) => void setImmediate(callback);

  after(ms, callback) {
    const timer = { dueMs: this.#elapsedMs + ms, callback };
    this.#timers.add(timer);
    return () => void this.#timers.delete(timer);
  }

  /** Lets time pass, and fires the timers that fall due, each at its own moment. */
  advance(ms) {
    const endMs = this.#elapsedMs + ms;
    for (let timer = this.#earliest(); timer?.dueMs <= endMs; timer = this.#earliest()) {
      this.#timers.delete(timer);
      this.#elapsedMs = Math.max(this.#elapsedMs, timer.dueMs);
      timer.callback();
    }
    this.#elapsedMs = endMs;
  }

  /** Resets the time of day, as an administrator might. No time passes. */
  jump(ms) {
    this.#originMs += ms;
  }

  #earliest() {
    return [...this.#timers].sort((a, b) => a.dueMs - b.dueMs)[0];
  }
}

/** A new store. `bucket` and `docs`, its default collection, change with each `reopen`. */
export async function timedStore(options) {
  const dir = storePath();
  const clock = new ManualClock();
  let stall;
  const sync = () => turn().then(() => stall);
  const disk = { ...nodeRuntime().disk, sync, syncDirectory: sync };
  const runtime = { ...nodeRuntime(), clock, disk };
  const store = {
    clock,
    dir,
    /** The store must have taken a write. Return a promise that outlasts the stall in an object. */
    async whileSyncsStall(work) {
      let resume;
      stall = new Promise((resolve) => (resume = resolve));
      try {
        return await work();
      } finally {
        resume();
      }
    },
    async reopen(newOptions) {
      await store.bucket?.close();
      const owner = await openOn(runtime, dir, { cacheBytes: 1 << 20, ...newOptions });
      store.bucket = await asUserSeesIt(owner, newOptions);
      store.docs = store.bucket.defaultCollection();
      return store;
    },
    async discard() {
      // A failed test may leave calls waiting for a timer, and close would wait for them.
      const closed = store.bucket.close();
      clock.advance(60_000);
      await closed;
      rmSync(dir, { recursive: true });
    },
  };
  return store.reopen({ vbuckets: 8, ...options });
}

/** A test body that runs `work` on a store from `timedStore`. */
export function onTimedStore(work, options) {
  return async () => {
    const store = await timedStore(options);
    try {
      await work(store);
    } finally {
      await store.discard();
    }
  };
}

/** Asserts that `promise` rejects with exactly this class, and with `message` if it is given. */
export function refused(promise, ErrorClass, message = /./) {
  return rejects(promise, ErrorClass, new ErrorClass('').code, message);
}

/** All that `get` can tell of a document, or undefined if there is none. */
export function stateOf(docs, key) {
  return docs.get(key, { withExpiry: true, throwIfMissing: false });
}

export const contentOf = async (docs, key) => (await stateOf(docs, key))?.content;
export const expiryOf = async (docs, key) => (await stateOf(docs, key)).expiryTime;
