/** Runs calls side by side, and times each of them, the whole, and the event loop meanwhile. */
import { createHistogram, type Histogram } from 'node:perf_hooks';

export interface Load {
  /** Calls in flight. */
  width: number;
  /** The run ends at the first of these three. */
  count?: number;
  seconds?: number;
  signal?: AbortSignal;
  call(index: number): unknown;
  /** Timed with the whole, after the last call. */
  finish?(): Promise<unknown>;
}

export interface Timing {
  calls: number;
  seconds: number;
  perSecond: number;
  p50Ms: number;
  p99Ms: number;
  p999Ms: number;
  /** Between the ticks of a 1 ms timer. Calls that never let it tick make it the whole run. */
  loopP99Ms: number;
}

const NANOSECONDS_PER_MS: number = 1e6;

export async function time(load: Load): Promise<Timing> {
  const { width, count = Infinity, seconds = Infinity, signal } = load;
  const latencies = createHistogram();
  const ticks = createHistogram();
  const start = performance.now();
  const end = start + 1000 * seconds;
  let calls = 0;
  let isAborted = false;
  // A run of no calls has no rate, however short its time.
  const hasTime = (now: number): boolean => now < end || calls === 0;
  const lane = async (): Promise<void> => {
    // One reading of the clock ends a call and begins the next.
    for (let now = performance.now(); calls < count && hasTime(now) && !isAborted;) {
      const before = now;
      await load.call(calls++);
      now = performance.now();
      latencies.record(Math.ceil(NANOSECONDS_PER_MS * (now - before)) || 1);
    }
  };

  ticks.recordDelta();
  const timer = setInterval(() => {
    ticks.recordDelta();
    isAborted = signal?.aborted ?? false;
  }, 1);
  try {
    await Promise.all(Array.from({ length: width }, lane));
    signal?.throwIfAborted();
    await load.finish?.();
  } finally {
    isAborted = true;
    clearInterval(timer);
  }
  ticks.recordDelta();
  const elapsed = (performance.now() - start) / 1000;
  return {
    calls,
    seconds: elapsed,
    perSecond: calls / elapsed,
    p50Ms: msAt(latencies, 50),
    p99Ms: msAt(latencies, 99),
    p999Ms: msAt(latencies, 99.9),
    loopP99Ms: msAt(ticks, 99),
  };
}

export async function millisecondsOf(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

function msAt(histogram: Histogram, percentile: number): number {
  return histogram.percentile(percentile) / NANOSECONDS_PER_MS;
}
