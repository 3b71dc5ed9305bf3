/**
 * Simulated time, and the event loop that goes with it. Timers and finished disk calls are events in
 * one queue, and each runs in a real turn of its own, after the ticks and promises of the last.
 */
import type { Clock } from '../../../wal/io/clock.js';
import { Violation } from '../violation.js';

/** How long, in real time, a task may wait for something that is not simulated. */
const OUTSIDE_WAIT_MS_MAX: number = 5000;
/** A task that takes more events than this is going round in circles. */
const EVENTS_MAX: number = 5_000_000;

interface Event {
  at: number;
  keepAlive: boolean;
  callback(): void;
}

export interface BlockableClock extends Clock {
  /** Lets time pass while nothing else runs. */
  block(ms: number): void;
}

export class SimulatedClock implements BlockableClock {
  /** Latest first. */
  readonly #events: Event[] = [];
  readonly #readingMs: number;
  #elapsedMs: number = 0;
  #startMs: number;
  #wake: (() => void) | undefined;

  /** Computing takes time too: each look at the monotonic clock moves it on by `readingMs`. */
  constructor(nowMs: number, readingMs: number) {
    this.#startMs = nowMs;
    this.#readingMs = readingMs;
  }

  /** Whether a real process would go on running. */
  get isKeptAlive(): boolean {
    return this.#events.some((event) => event.keepAlive);
  }

  now(): number {
    return Math.floor(this.#startMs + this.#elapsedMs);
  }

  monotonic(): number {
    return (this.#elapsedMs += this.#readingMs);
  }

  block(ms: number): void {
    this.#elapsedMs += ms;
  }

  /** Sets the time of day forward. Timers do not notice. */
  jump(ms: number): void {
    this.#startMs += ms;
  }

  after(ms: number, callback: () => void, options?: { keepAlive: boolean }): () => void {
    const events = this.#events;
    const at = this.#elapsedMs + Math.max(0, ms);
    const event = { at, keepAlive: options?.keepAlive ?? true, callback };
    events.splice(events.findLastIndex((other) => other.at > at) + 1, 0, event);
    this.#wake?.();
    return () => {
      const index = events.indexOf(event);
      if (index >= 0) events.splice(index, 1);
    };
  }

  nextTurn(callback: () => void): void {
    this.after(0, callback);
  }

  /** Lets time pass until `task` ends. Time stands still between runs. */
  run<Result>(task: () => Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      let hasEnded = false;
      let eventCount = 0;
      const turn = (): void => {
        if (hasEnded) return;
        if (!this.isKeptAlive) return this.#waitForOutside(turn, reject);
        try {
          if (++eventCount > EVENTS_MAX) throw new Violation('liveness', 'a call never ends');
          const event = this.#events.pop()!;
          this.#elapsedMs = Math.max(this.#elapsedMs, event.at);
          event.callback();
          setImmediate(turn);
        } catch (error) {
          reject(error);
        }
      };
      void task()
        .then(resolve, reject)
        .finally(() => {
          hasEnded = true;
          this.#wake?.();
        });
      setImmediate(turn);
    });
  }

  #waitForOutside(resume: () => void, giveUp: (error: Error) => void): void {
    const timer = setTimeout(() => {
      this.#wake = undefined;
      giveUp(new Violation('liveness', 'a promise hangs: nothing is left that could settle it'));
    }, OUTSIDE_WAIT_MS_MAX);
    this.#wake = () => {
      this.#wake = undefined;
      clearTimeout(timer);
      setImmediate(resume);
    };
  }
}
