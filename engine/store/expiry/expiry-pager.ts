/** Finds the expired documents that nobody asks for, and has their tombstones written. */
import type { ExpiryBound } from '../keys/expiry-bound.js';
import { RecordKind } from '../../../format/record.js';
import type { RecordReader } from '../read/record-reader.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { earlier } from '../../../format/summary.js';
import { SerialQueue } from '../../../wal/tasks/serial-queue.js';
import { RetryLoop } from '../../../wal/tasks/retry-loop.js';
import { Cancellation } from '../../../wal/tasks/cancellation.js';
import type { Expirer } from './expirer.js';
import type { VBucket } from '../keys/vbucket.js';
import { unixSeconds } from '../../../wal/io/clock.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import type { ReadView } from '../read/read-view.js';
import type { Role } from '../role.js';

/** Few enough that the service's own writes do not wait long behind them. */
const EXPIRATIONS_IN_FLIGHT_MAX: number = 256;
/** A pass looks at every key of a vBucket, so a large store gets fewer passes. */
const ENTRIES_PER_SECOND_OF_REST: number = 250_000;

interface ExpiryPagerDeps {
  runtime: Runtime;
  health: Health;
  role: Role;
  catalog: LiveCatalog;
  reader: RecordReader;
  expiries: ExpiryBound;
  vbuckets: readonly VBucket[];
  loader: LookupLoader;
  view: ReadView;
  expirer: Expirer;
}

export class ExpiryPager {
  readonly #deps: ExpiryPagerDeps;
  readonly #loop: RetryLoop;
  readonly #cancellation: Cancellation;
  /** The vBuckets with a key that cannot be read. They call for no pass, but get one with the others. */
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
    const { runtime, role, vbuckets, view } = this.#deps;
    this.#entriesSeen = 0;
    this.#isPaging = true;
    try {
      for (const vbucket of vbuckets) {
        if (role.isReplica || !view.isPast(vbucket.summary.earliestExpiry)) continue;
        cancellation.check();
        try {
          await this.#page(vbucket, cancellation);
        } catch (error) {
          if (!(error instanceof CorruptionError)) throw error;
          this.#damaged.add(vbucket);
        }
      }
    } finally {
      this.#isPaging = false;
      this.#deps.expiries.recount(vbuckets);
      this.#restsUntil =
        runtime.clock.monotonic() + (1000 * this.#entriesSeen) / ENTRIES_PER_SECOND_OF_REST;
    }
  }

  async #page(vbucket: VBucket, cancellation: Cancellation): Promise<void> {
    const { runtime, catalog, loader } = this.#deps;
    const { summary } = vbucket;
    const now = unixSeconds(runtime.clock);
    const earliestBefore = summary.earliestExpiry;
    const due: number[] = [];
    vbucket.earliestShownExpiry = 0;
    let earliestLeft = 0;
    await loader.listCurrent(vbucket, ({ kind, expiry, collectionId, hash }) => {
      this.#entriesSeen++;
      if (kind !== RecordKind.Mutation || expiry === 0 || !catalog.has(collectionId)) return;
      if (expiry < now) due.push(hash);
      else earliestLeft = earlier(earliestLeft, expiry);
    });
    for (let start = 0; start < due.length; start += EXPIRATIONS_IN_FLIGHT_MAX) {
      cancellation.check();
      const hashes = due.slice(start, start + EXPIRATIONS_IN_FLIGHT_MAX);
      const outcomes = await Promise.all(hashes.map((hash) => this.#expire(vbucket, hash, now)));
      if (outcomes.includes(false)) earliestLeft = earliestBefore;
      await runtime.pacer.pause();
    }
    // Until here the summary has kept its bound, which scans rely on.
    summary.earliestExpiry = earlier(earliestLeft, vbucket.earliestShownExpiry);
  }

  /** Gives false if an expired document with this hash is still there. One that cannot be read stays, and no reader sees it. */
  async #expire(vbucket: VBucket, hash: number, now: number): Promise<boolean> {
    const { loader, reader, expirer } = this.#deps;
    if (vbucket.lookup === undefined) await loader.load(vbucket);
    for (const found of await reader.withHash(vbucket, hash)) {
      if (found instanceof CorruptionError) {
        this.#damaged.add(vbucket);
        return false;
      }
      if (found instanceof Error) throw found;
      if (found.kind !== RecordKind.Mutation || found.expiry === 0 || found.expiry >= now) continue;
      const { collectionId, key, commit } = found;
      if (!(await expirer.expire({ collectionId, key, commit }))) return false;
    }
    return true;
  }
}
