/** Time and scheduling, behind an interface so that the crash harness can replay a run. */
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
