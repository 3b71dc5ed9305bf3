/** Finds the expired documents that nobody asks for, and has their tombstones written. */
import { CorruptionError } from '../../../format/storage-errors.js';
import { earlier } from '../../../format/summary.js';
import { SerialQueue } from '../../../wal/tasks/serial-queue.js';
import { RetryLoop } from '../../../wal/tasks/retry-loop.js';
import { Cancellation } from '../../../wal/tasks/cancellation.js';
import type { Expirer } from './expirer.js';
import { EntryState, NO_ENTRY } from '../keys/key-table.js';
import type { VBucket } from '../keys/vbucket.js';
import { unixSeconds } from '../../../wal/io/clock.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { TableLoader } from '../keys/table-loader.js';
import type { ReadView } from '../read/read-view.js';
import type { Role } from '../role.js';

const ENTRIES_PER_SLICE: number = 4096;
/** Few enough that the service's own writes do not wait long behind them. */
const EXPIRATIONS_IN_FLIGHT_MAX: number = 256;
/** A pass looks at every key of a vBucket, so a large store gets fewer passes. */
const ENTRIES_PER_SECOND_OF_REST: number = 250_000;

interface ExpiryPagerDeps {
  runtime: Runtime;
  health: Health;
  role: Role;
  catalog: LiveCatalog;
  vbuckets: readonly VBucket[];
  loader: TableLoader;
  view: ReadView;
  expirer: Expirer;
}

export class ExpiryPager {
  readonly #deps: ExpiryPagerDeps;
  readonly #loop: RetryLoop;
  readonly #cancellation: Cancellation;
  /** The vBuckets whose keys cannot be listed. */
  readonly #damaged: Set<VBucket> = new Set();
  readonly #passes: SerialQueue = new SerialQueue();
  #entriesSeen: number = 0;
  #restsUntil: number = 0;
  #isPaging: boolean = false;

  constructor(deps: ExpiryPagerDeps) {
    const { clock, descriptors } = deps.runtime;
    this.#deps = deps;
    this.#cancellation = new Cancellation(clock);
    this.#loop = new RetryLoop({ clock, descriptors, health: deps.health }, () => this.#work());
  }

  /** The first Unix second at which some document may have expired. */
  get dueAt(): number {
    if (this.#isPaging) return 0;
    if (this.#deps.role.isReplica) return Infinity;
    let earliest = 0;
    for (const vbucket of this.#deps.vbuckets) {
      if (!this.#damaged.has(vbucket)) earliest = earlier(earliest, vbucket.summary.earliestExpiry);
    }
    return earliest === 0 ? Infinity : earliest + 1;
  }

  review(): void {
    const { clock } = this.#deps.runtime;
    const isRested = clock.monotonic() >= this.#restsUntil;
    if (isRested && this.dueAt <= unixSeconds(clock)) this.#loop.start();
  }

  /** Leaves no document that had expired when it was called, unless a write to it is under way. */
  async expireAll(cancellation: Cancellation): Promise<void> {
    // A pass that is under way may be beyond some of them.
    await cancellation.inTurn(
      (work) => this.#passes.run(work),
      () => this.#pass(cancellation),
    );
  }

  async stop(): Promise<void> {
    this.#cancellation.cancel(undefined);
    await this.#loop.stop();
  }

  async #work(): Promise<void> {
    try {
      await this.expireAll(this.#cancellation);
    } catch (error) {
      if (!this.#cancellation.isCancelled) throw error;
    }
  }

  async #pass(cancellation: Cancellation): Promise<void> {
    const { runtime, role, vbuckets, loader, view } = this.#deps;
    this.#entriesSeen = 0;
    this.#isPaging = true;
    try {
      for (const vbucket of vbuckets) {
        if (role.isReplica || !view.isPast(vbucket.summary.earliestExpiry)) continue;
        cancellation.check();
        try {
          await loader.load(vbucket);
        } catch (error) {
          if (!(error instanceof CorruptionError)) throw error;
          this.#damaged.add(vbucket);
          continue;
        }
        await this.#page(vbucket, cancellation);
      }
    } finally {
      this.#isPaging = false;
      this.#restsUntil =
        runtime.clock.monotonic() + (1000 * this.#entriesSeen) / ENTRIES_PER_SECOND_OF_REST;
    }
  }

  async #page(vbucket: VBucket, cancellation: Cancellation): Promise<void> {
    const { runtime, catalog, expirer } = this.#deps;
    const { summary } = vbucket;
    const table = vbucket.table!;
    const now = unixSeconds(runtime.clock);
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
          cancellation.check();
        }
        const expiry = table.state(entry) === EntryState.Live ? table.expiry(entry) : 0;
        if (expiry === 0 || !catalog.has(table.collectionId(entry))) continue;
        if (expiry < now) inFlight.push(expirer.expire(vbucket, entry));
        else summary.earliestExpiry = earlier(summary.earliestExpiry, expiry);
      }
      await settle();
    } catch (error) {
      summary.earliestExpiry = earlier(summary.earliestExpiry, earliestBefore);
      throw error;
    }
  }
}
