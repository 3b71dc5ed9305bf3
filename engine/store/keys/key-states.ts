/** What is going on with a key besides its stored revision. None of it outlives the process. */

/**
 * Why a key cannot take another write just now. A batch or an update holds it before writing, and so
 * does a write that waits for the disk to give it the present revision.
 */
export const Busy = { No: 0, Writing: 1, DurableWrite: 2, Held: 3 } as const;

export interface Lock {
  cas: string;
  cancelLapse(): void;
}

const CHAINS_MIN: number = 64;

export class KeyState {
  readonly hash: number;
  readonly collectionId: number;
  readonly key: string;
  busy: number = Busy.No;
  lock: Lock | undefined;
  /** The next in its chain. */
  next: KeyState | undefined;

  constructor(hash: number, collectionId: number, key: string) {
    this.hash = hash;
    this.collectionId = collectionId;
    this.key = key;
  }
}

/**
 * Invariant: a key that is busy or locked has exactly one state, which therefore names it.
 *
 * Every write adds a state and removes it again, and a `Map` would rebuild itself all the while.
 */
export class KeyStates {
  /**
   * The keys whose prepare was found open at a restart or a promotion. Such a write may have been
   * acknowledged, and readers do not see it until it is committed again.
   */
  readonly recommitting: Set<KeyState> = new Set();
  readonly #locked: Set<KeyState> = new Set();
  #chains: (KeyState | undefined)[] = Array.from({ length: CHAINS_MIN });
  #count: number = 0;

  get hasLocks(): boolean {
    return this.#locked.size > 0;
  }

  find(hash: number, collectionId: number, key: string): KeyState | undefined {
    let state = this.#chains[hash & (this.#chains.length - 1)];
    while (
      state !== undefined &&
      (state.hash !== hash || state.collectionId !== collectionId || state.key !== key)
    ) {
      state = state.next;
    }
    return state;
  }

  /** The caller makes it busy or locks it, in the same tick. */
  obtain(hash: number, collectionId: number, key: string): KeyState {
    const known = this.find(hash, collectionId, key);
    if (known !== undefined) return known;
    if (this.#count++ === this.#chains.length) this.#grow();
    return this.#link(new KeyState(hash, collectionId, key));
  }

  /** Forgets the state, unless its key is busy or locked. */
  dropIfIdle(state: KeyState): void {
    if (state.busy !== Busy.No || state.lock !== undefined) return;
    const chain = state.hash & (this.#chains.length - 1);
    let before = this.#chains[chain];
    if (before === state) {
      this.#chains[chain] = state.next;
    } else {
      while (before !== undefined && before.next !== state) before = before.next;
      if (before === undefined) return;
      before.next = state.next;
    }
    this.#count--;
  }

  lock(state: KeyState, lock: Lock): void {
    this.unlock(state);
    state.lock = lock;
    this.#locked.add(state);
  }

  /** Returns false if there was no lock. */
  unlock(state: KeyState): boolean {
    if (state.lock === undefined) return false;
    state.lock.cancelLapse();
    state.lock = undefined;
    return this.#locked.delete(state);
  }

  unlockAll(): void {
    for (const state of this.#locked) this.unlock(state);
  }

  #link(state: KeyState): KeyState {
    const chain = state.hash & (this.#chains.length - 1);
    state.next = this.#chains[chain];
    return (this.#chains[chain] = state);
  }

  #grow(): void {
    const chains = this.#chains;
    this.#chains = Array.from({ length: 4 * chains.length });
    for (const first of chains) {
      for (let state = first, next; state !== undefined; state = next) {
        next = state.next;
        this.#link(state);
      }
    }
  }
}
