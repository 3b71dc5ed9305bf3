/** One process among several on a shared clock. Once it is dead, none of its timers or disk calls ends. */
import type { Runtime } from '../../../engine/runtime/runtime.js';
import type { BlockableClock } from '../machine/clock.js';
import { SimulatedDisk } from '../machine/disk.js';
import { Gauge } from '../machine/gauge.js';
import type { Image } from '../machine/image.js';
import { createRuntime, STORE_FOLDER, type Tampering } from '../machine/machine.js';
import type { Random } from '../random.js';
import type { StorageCounts } from '../storage-counts.js';
import { Violation } from '../violation.js';

export const SKEW_MS_MAX: number = 3000;

export class Process implements BlockableClock {
  readonly disk: SimulatedDisk;
  readonly gauge: Gauge;
  readonly runtime: Runtime;
  readonly died: Promise<undefined>;
  isDead: boolean = false;
  readonly #shared: BlockableClock;
  /** Each copy has a time of day of its own. */
  readonly #skewMs: number;
  readonly #timers: Set<() => void> = new Set();
  #onDeath!: (nothing: undefined) => void;

  constructor(
    shared: BlockableClock,
    image: Image,
    random: Random,
    tampering: Tampering,
    counts: StorageCounts,
  ) {
    this.#shared = shared;
    this.#skewMs = random.pick([0, 0, -SKEW_MS_MAX, SKEW_MS_MAX]);
    this.died = new Promise((resolve) => (this.#onDeath = resolve));
    this.disk = new SimulatedDisk(image, this, random.fork());
    this.disk.shortRate = random.pick([0, 0, 0.2]);
    this.disk.isCold = random.chance(0.25);
    this.gauge = new Gauge(this.disk, STORE_FOLDER, counts);
    this.runtime = createRuntime(this, this, random, tampering);
  }

  now(): number {
    return this.#shared.now() + this.#skewMs;
  }

  monotonic(): number {
    return this.#shared.monotonic();
  }

  block(ms: number): void {
    this.#shared.block(ms);
  }

  after(ms: number, callback: () => void, options?: { keepAlive: boolean }): () => void {
    if (this.isDead) return () => undefined;
    const fire = (): void => {
      this.#timers.delete(cancel);
      callback();
    };
    const cancel = this.#shared.after(ms, fire, options);
    this.#timers.add(cancel);
    return () => void (this.#timers.delete(cancel) && cancel());
  }

  nextTurn(callback: () => void): void {
    this.after(0, callback);
  }

  /** Gives what it leaves on the disk and in the cache. */
  end(): Image {
    this.isDead = true;
    for (const cancel of this.#timers) cancel();
    this.#timers.clear();
    this.#onDeath(undefined);
    return this.disk.files.image();
  }

  /** Call it a turn after everything has been closed. */
  checkAtRest(): void {
    const { openPaths, misuses } = this.disk;
    if (misuses.length > 0) throw new Violation('liveness', `bad descriptor: ${misuses[0]}`);
    if (openPaths.length > 0) throw new Violation('liveness', `left open: ${openPaths.join(', ')}`);
    if (this.#timers.size > 0)
      throw new Violation('liveness', 'a timer or a disk call outlives the store');
  }
}
