/** How long a node stays out after a fault of its disk. Each return moves shards, so it must not be hasty. */
import { DISK_FAULT_KINDS, type DiskFault } from './view.js';

const CALM_ROUNDS_MIN: number = 5;
const CALM_ROUNDS_MAX: number = 160;
/** A fault that comes back within this time is one that the probes miss, or one that comes and goes. */
const RELAPSE_MS: number = 10 * 60_000;

export class FaultSpell {
  /** The worst kind, and every shard, that has been seen since the spell began. */
  fault: DiskFault | undefined;
  #calmRounds: number = 0;
  #neededRounds: number = CALM_ROUNDS_MIN;
  #endedAt: number = -Infinity;

  add(sign: DiskFault, now: number): void {
    if (this.fault === undefined) {
      const isRelapse = now - this.#endedAt < RELAPSE_MS;
      this.#neededRounds = isRelapse
        ? Math.min(CALM_ROUNDS_MAX, 2 * this.#neededRounds)
        : CALM_ROUNDS_MIN;
    }
    const { kind, unwritable } = this.fault ?? sign;
    this.fault = {
      kind: DISK_FAULT_KINDS.findLast((each) => each === kind || each === sign.kind)!,
      unwritable: [...new Set([...unwritable, ...sign.unwritable])].sort((a, b) => a - b),
    };
    this.prolong();
  }

  /** For a sign that is too weak to begin a spell. */
  prolong(): void {
    this.#calmRounds = 0;
  }

  /** Call it once a round. It gives true when that ends the spell. */
  endIfCalm(now: number): boolean {
    if (this.fault === undefined || this.#calmRounds++ < this.#neededRounds) return false;
    this.fault = undefined;
    this.#endedAt = now;
    return true;
  }
}
