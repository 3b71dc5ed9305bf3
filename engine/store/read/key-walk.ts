/** A document that a reader has found, and a walk over all of them. */
import type { Pacer } from '../../../wal/tasks/pacer.js';
import type { Calls } from '../calls.js';
import { type Entry, EntryState, type KeyTable, NO_ENTRY } from '../keys/key-table.js';
import type { TableLoader } from '../keys/table-loader.js';
import type { VBucket } from '../keys/vbucket.js';

/** Reading the clock for each entry would be much of the work of looking at it. */
const ENTRIES_PER_SLICE: number = 128;

/** What memory holds of a document. It is good only until the next `await`. */
export class FoundKey {
  /** @internal */
  readonly vbucket: VBucket;
  /** @internal */
  readonly entry: Entry;
  readonly #table: KeyTable;

  constructor(vbucket: VBucket, entry: Entry) {
    this.vbucket = vbucket;
    this.entry = entry;
    this.#table = vbucket.table!;
  }

  get key(): string {
    return this.#table.key(this.entry);
  }

  get collectionId(): number {
    return this.#table.collectionId(this.entry);
  }

  /** The document's own, even if it is locked. `ReadView.casOf` gives the one to show. */
  get storedCas(): string {
    return this.#table.cas(this.entry);
  }

  get rev(): number {
    return this.#table.rev(this.entry);
  }

  get expiry(): number {
    return this.#table.expiry(this.entry);
  }

  get datatype(): number {
    return this.#table.datatype(this.entry);
  }

  /** Copies the key's words to `target[at]`, and returns its length in bytes. */
  copyKey(target: Int32Array, at: number): number {
    return this.#table.copyKey(this.entry, target, at);
  }
}

/** Entries never move, so a document that is there throughout is visited once. */
export class KeyWalk {
  readonly #deps: { calls: Calls; pacer: Pacer; loader: TableLoader };
  readonly #vbuckets: readonly VBucket[];
  readonly #accepts: (vbucket: VBucket, entry: Entry) => boolean;
  #index: number = 0;
  #entry: Entry = NO_ENTRY;
  #steps: number = 0;

  constructor(
    deps: { calls: Calls; pacer: Pacer; loader: TableLoader },
    vbuckets: readonly VBucket[],
    accepts: (vbucket: VBucket, entry: Entry) => boolean,
  ) {
    this.#deps = deps;
    this.#vbuckets = vbuckets;
    this.#accepts = accepts;
  }

  /** The next document, or undefined at the end. After a promise, it must be asked again. */
  next(): FoundKey | undefined | Promise<void> {
    const { calls, pacer, loader } = this.#deps;
    calls.checkOpen();
    while (this.#index < this.#vbuckets.length) {
      const pause = this.#steps++ % ENTRIES_PER_SLICE === 0 ? pacer.pause() : undefined;
      if (pause !== undefined) return pause;
      const vbucket = this.#vbuckets[this.#index]!;
      const table = loader.tableOf(vbucket);
      if (table === undefined) return loader.load(vbucket);
      const entry = (this.#entry = table.next(this.#entry));
      if (entry === NO_ENTRY) this.#index++;
      else if (table.state(entry) === EntryState.Live && this.#accepts(vbucket, entry))
        return new FoundKey(vbucket, entry);
    }
    return undefined;
  }

  /** If `visit` gives a promise, the walk waits for it. */
  async forEach(visit: (found: FoundKey) => Promise<void> | void): Promise<void> {
    for (let step = this.next(); step !== undefined; step = this.next()) {
      const wait = step instanceof FoundKey ? visit(step) : step;
      if (wait !== undefined) await wait;
    }
  }
}
