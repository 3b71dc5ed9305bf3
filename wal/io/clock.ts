/**
 * Time and scheduling. A user's tests may fake the global timers, and a store must go on all the same. So
 * it takes these from Node itself, and only the time of day follows a fake.
 */
import { performance } from 'node:perf_hooks';
import { clearTimeout, setImmediate, setTimeout } from 'node:timers';
import { runInThisContext } from 'node:vm';

/** Jest gives each test file globals of its own, which may be faked before this module is loaded. */
const nodeGlobal = runInThisContext('globalThis') as typeof globalThis;

export const nextTick: (callback: () => void) => void = nodeGlobal.process.nextTick;
export const queueMicrotask: (callback: () => void) => void = nodeGlobal.queueMicrotask;

/** It is an interface so that the crash harness can replay a run. */
export interface Clock {
  /** Unix milliseconds. May jump. */
  now(): number;
  /** Milliseconds from an arbitrary start. Never goes back. */
  monotonic(): number;
  /** Calls back after `ms`, and returns the function that cancels that. */
  after(ms: number, callback: () => void, options?: { keepAlive: boolean }): () => void;
  /** Calls back once the event loop has had a turn. */
  nextTurn(callback: () => void): void;
}

/** Node fires a timer at once if its delay is longer than this. */
export const TIMER_MS_MAX: number = 0x7fff_ffff;

export const systemClock: Clock = {
  now: () => Date.now(),
  monotonic: () => performance.now(),
  after(ms, callback, options) {
    const timer = setTimeout(callback, Math.min(ms, TIMER_MS_MAX));
    if (options?.keepAlive === false) timer.unref();
    return () => clearTimeout(timer);
  },
  nextTurn: (callback) => void setImmediate(callback),
};

export function unixSeconds(clock: Clock): number {
  return Math.floor(clock.now() / 1000);
}

export function sleep(clock: Clock, ms: number): Promise<void> {
  return new Promise((resolve) => clock.after(ms, resolve));
}

/** Keeps the process from ending, until the function that it returns is called. */
export function keepAlive(clock: Clock): () => void {
  return clock.after(TIMER_MS_MAX, () => undefined);
}
