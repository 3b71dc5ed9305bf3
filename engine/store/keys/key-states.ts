/** What is going on with a key besides its stored revision. None of it outlives the process. */

/**
 * Why a key cannot take another write just now. A batch, an update or a transaction holds it before writing, and so
 * does a write that waits for the disk to give it the present revision.
 */
export const Busy = { No: 0, Writing: 1, DurableWrite: 2, Held: 3 } as const;

export interface Lock {
  cas: string;
  cancelLapse(): void;
}

/** A batch or a transaction, which may wait for one key while it holds another. */
export interface KeyHolder {
  /** In a deadlock, the one with the highest gives way. */
  readonly readiness: number;
  /** The writes that a transaction's function has made outside it, while they wait for keys. */
  readonly bypassing?: Set<{ awaited: KeyState | undefined }>;
  awaitedKeys(): KeyState[];
  /** It must wait for nothing afterwards. */
  giveWay(): void;
}

/** What a write does to its collection's indexes. */
export interface Indexing {
  /** Those that it adds and removes, packed end to end. */
  entries: Buffer;
  /** The tuples of unique indexes that it takes or gives up. */
  reservations: readonly string[];
}

/** What a write does to the order of keys and entries. */
export type OrderChange = Pick<KeyState, 'collectionId' | 'key' | 'movesKey' | 'indexing'>;

const CHAINS_MIN: number = 64;
/** More are let go of once they are all empty, since finding the keys that are being written goes through them. */
const IDLE_CHAINS_MAX: number = 16_384;

export class KeyState {
  readonly hash: number;
  readonly collectionId: number;
  readonly key: string;
  busy: number = Busy.No;
  lock: Lock | undefined;
  holder: KeyHolder | undefined;
  /** This and the next two are of the write that is under way. This one says that it creates or removes a document. */
  movesKey: boolean = false;
  indexing: Indexing | undefined;
  /** The transaction whose function has made it, though not as one of that transaction's own writes. */
  origin: KeyHolder | undefined;
  /** The next in its chain. */
  next: KeyState | undefined;

  constructor(hash: number, collectionId: number, key: string) {
    this.hash = hash;
    this.collectionId = collectionId;
    this.key = key;
  }

  get isBeingWritten(): boolean {
    return this.busy === Busy.Writing || this.busy === Busy.DurableWrite;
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
  /** Of the index entries of all the writes that are under way. */
  entriesBytes: number = 0;
  readonly #locked: Set<KeyState> = new Set();
  /** By how many writes. An expired document may give up a tuple while another takes it. */
  readonly #reserved: Map<string, number> = new Map();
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

  /** In one collection, or in all. */
  beingWrittenIn(collectionId: number | undefined): KeyState[] {
    const states: KeyState[] = [];
    for (let state of this.#chains) {
      for (; state !== undefined; state = state.next) {
        if (state.isBeingWritten && (collectionId ?? state.collectionId) === state.collectionId)
          states.push(state);
      }
    }
    return states;
  }

  isReserved(reservation: string): boolean {
    return this.#reserved.has(reservation);
  }

  /** Notes what the key's write does to indexes, until `free`. */
  noteIndexing(state: KeyState, indexing: Indexing): void {
    state.indexing = indexing;
    this.#countIn(indexing, 1);
  }

  /** Ends a write's or a hold's use of the key. */
  free(state: KeyState): void {
    state.busy = Busy.No;
    state.holder = state.origin = undefined;
    if (state.indexing === undefined) return;
    this.#countIn(state.indexing, -1);
    state.indexing = undefined;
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
    if (--this.#count === 0 && this.#chains.length > IDLE_CHAINS_MAX)
      this.#chains = Array.from({ length: IDLE_CHAINS_MAX });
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

  #countIn({ entries, reservations }: Indexing, sign: 1 | -1): void {
    this.entriesBytes += sign * entries.length;
    for (const reservation of reservations) {
      const count = (this.#reserved.get(reservation) ?? 0) + sign;
      if (count === 0) this.#reserved.delete(reservation);
      else this.#reserved.set(reservation, count);
    }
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
