/** What is going on with a key besides its stored revision. None of it outlives the process. */
import { VBUCKETS_MAX } from '../../../format/limits.js';
import type { Entry } from './key-table.js';

/** Why a key cannot take another write just now. A batch or an update holds it before writing. */
export const Busy = { No: 0, Writing: 1, DurableWrite: 2, Held: 3 } as const;

/** Names an entry across all of a store's key tables. */
export type KeyId = number;

export interface Lock {
  cas: string;
  cancelLapse(): void;
}

export function keyIdOf(vbucket: number, entry: Entry): KeyId {
  return entry * VBUCKETS_MAX + vbucket;
}

export function placeOfKey(id: KeyId): { vbucket: number; entry: Entry } {
  return { vbucket: id % VBUCKETS_MAX, entry: Math.floor(id / VBUCKETS_MAX) };
}

/** Invariant: a key that is busy or locked keeps its entry, so its id names no other key. */
export class KeyStates {
  /**
   * The keys whose prepare was found open at a restart or a promotion. Such a write may have been
   * acknowledged, and the key table does not show it until it is committed again.
   */
  readonly recommitting: Set<KeyId> = new Set();
  readonly #busy: Map<KeyId, number> = new Map();
  readonly #locks: Map<KeyId, Lock> = new Map();
  readonly #locksByVbucket: Uint32Array = new Uint32Array(VBUCKETS_MAX);

  busy(id: KeyId): number {
    return this.#busy.get(id) ?? Busy.No;
  }

  setBusy(id: KeyId, busy: number): void {
    if (busy === Busy.No) this.#busy.delete(id);
    else this.#busy.set(id, busy);
  }

  hasLocksIn(vbucket: number): boolean {
    return this.#locksByVbucket[vbucket] !== 0;
  }

  lockOn(id: KeyId): Lock | undefined {
    return this.#locks.size === 0 ? undefined : this.#locks.get(id);
  }

  lock(id: KeyId, lock: Lock): void {
    this.unlock(id);
    this.#locks.set(id, lock);
    this.#locksByVbucket[id % VBUCKETS_MAX]!++;
  }

  /** Returns false if there was no lock. */
  unlock(id: KeyId): boolean {
    const lock = this.lockOn(id);
    if (lock === undefined) return false;
    lock.cancelLapse();
    this.#locksByVbucket[id % VBUCKETS_MAX]!--;
    return this.#locks.delete(id);
  }

  unlockAll(): void {
    for (const id of this.#locks.keys()) this.unlock(id);
  }
}
