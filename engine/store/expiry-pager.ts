/** Finds the expired documents that nobody asks for, and has their tombstones written. */
import { CorruptionError } from '../../format/storage-errors.js';
import { earlier } from '../../format/summary.js';
import { SerialQueue } from '../../wal/serial-queue.js';
import { Chore } from './chore.js';
import { Errand } from './errand.js';
import type { Expirer } from './expirer.js';
import { EntryState, NO_ENTRY } from './key-table.js';
import type { StoreParts } from './store-parts.js';
import type { VBucket } from './vbucket.js';

const ENTRIES_PER_SLICE: number = 4096;
/** Few enough that the service's own writes do not wait long behind them. */
const EXPIRATIONS_IN_FLIGHT_MAX: number = 256;
/** A pass looks at every key of a vBucket, so a large store gets fewer passes. */
const ENTRIES_PER_SECOND_OF_REST: number = 250_000;

export class ExpiryPager {
  readonly #parts: StoreParts;
  readonly #expirer: Expirer;
  readonly #chore: Chore;
  readonly #errand: Errand;
  /** Their keys cannot be listed. */
  readonly #damaged: Set<VBucket> = new Set();
  readonly #passes: SerialQueue = new SerialQueue();
  #entriesSeen: number = 0;
  #restsUntil: number = 0;
  #isPaging: boolean = false;

  constructor(parts: StoreParts, expirer: Expirer) {
    this.#parts = parts;
    this.#expirer = expirer;
    this.#errand = new Errand(parts.state.runtime.clock);
    this.#chore = new Chore(
      parts.state,
      () => this.#work(),
      () => undefined,
    );
  }

  /** The first Unix second at which some document may have expired. */
  get dueAt(): number {
    if (this.#isPaging) return 0;
    let earliest = 0;
    for (const vbucket of this.#parts.state.vbuckets) {
      if (!vbucket.isReplica && !this.#damaged.has(vbucket))
        earliest = earlier(earliest, vbucket.summary.earliestExpiry);
    }
    return earliest === 0 ? Infinity : earliest + 1;
  }

  review(): void {
    const { state } = this.#parts;
    const isRested = state.runtime.clock.monotonic() >= this.#restsUntil;
    if (isRested && this.dueAt <= state.nowSeconds()) this.#chore.start();
  }

  /** Leaves no document that had expired when it was called, unless a write to it is under way. */
  async expireAll(errand: Errand): Promise<void> {
    // A pass that is under way may be beyond some of them.
    await errand.inTurn(
      (work) => this.#passes.run(work),
      () => this.#pass(errand),
    );
  }

  async stop(): Promise<void> {
    this.#errand.cancel(undefined);
    await this.#chore.stop();
  }

  async #work(): Promise<void> {
    try {
      await this.expireAll(this.#errand);
    } catch (error) {
      if (!this.#errand.isCancelled) throw error;
    }
  }

  async #pass(errand: Errand): Promise<void> {
    const { state, loader } = this.#parts;
    this.#entriesSeen = 0;
    this.#isPaging = true;
    try {
      for (const vbucket of state.vbuckets) {
        const { earliestExpiry } = vbucket.summary;
        if (vbucket.isReplica || earliestExpiry === 0 || earliestExpiry >= state.nowSeconds())
          continue;
        errand.check();
        try {
          await loader.load(vbucket);
        } catch (error) {
          if (!(error instanceof CorruptionError)) throw error;
          this.#damaged.add(vbucket);
          continue;
        }
        await this.#page(vbucket, errand);
      }
    } finally {
      this.#isPaging = false;
      this.#restsUntil =
        state.runtime.clock.monotonic() + (1000 * this.#entriesSeen) / ENTRIES_PER_SECOND_OF_REST;
    }
  }

  async #page(vbucket: VBucket, errand: Errand): Promise<void> {
    const { runtime, catalog, nowSeconds } = this.#parts.state;
    const { summary } = vbucket;
    const table = vbucket.table!;
    const now = nowSeconds();
    // Writes during the walk note their expiries in the summary, and the walk adds the others.
    const earliestBefore = summary.earliestExpiry;
    summary.earliestExpiry = 0;
    let inFlight: Promise<boolean>[] = [];
    const settle = async (): Promise<void> => {
      const outcomes = await Promise.all(inFlight);
      inFlight = [];
      if (!outcomes.includes(false)) return;
      summary.earliestExpiry = earlier(summary.earliestExpiry, earliestBefore);
    };
    try {
      for (let entry = table.next(NO_ENTRY); entry !== NO_ENTRY; entry = table.next(entry)) {
        if (
          ++this.#entriesSeen % ENTRIES_PER_SLICE === 0 ||
          inFlight.length === EXPIRATIONS_IN_FLIGHT_MAX
        ) {
          await settle();
          await runtime.pacer.pause();
          errand.check();
        }
        const expiry = table.state(entry) === EntryState.Live ? table.expiry(entry) : 0;
        if (expiry === 0 || catalog.byId(table.collectionId(entry)) === undefined) continue;
        if (expiry < now) inFlight.push(this.#expirer.expire(vbucket, entry));
        else summary.earliestExpiry = earlier(summary.earliestExpiry, expiry);
      }
      await settle();
    } catch (error) {
      summary.earliestExpiry = earlier(summary.earliestExpiry, earliestBefore);
      throw error;
    }
  }
}
