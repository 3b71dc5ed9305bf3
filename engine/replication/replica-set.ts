/** An active store's replicas, and how far enough of them have got. */
import { typedError } from '../../wal/disk.js';
import type { Quorum } from '../store/prepares.js';
import type { Store } from '../store/store.js';
import { Link } from './link.js';
import type { Peer } from './peer.js';
import type { Source } from './source.js';

/** How long opening and closing wait for replicas that answer, and are not yet up to date. */
const PATIENCE_MS: number = 3000;

export class ReplicaSet implements Quorum {
  readonly replicas: number;
  links: readonly Link[] = [];
  readonly #store: Store;
  readonly #peers: readonly Peer[];
  #onChange: (() => void) | undefined;

  /**
   * With no list, the replicas that the store last had count as down. Otherwise a program that
   * forgot them would acknowledge durable writes alone, even after another copy was promoted.
   */
  constructor(store: Store, peers: readonly Peer[] | undefined) {
    this.replicas = peers?.length ?? store.state.manifest.state.membership.copies - 1;
    this.#store = store;
    this.#peers = peers ?? [];
  }

  get areUnnamed(): boolean {
    return this.#peers.length < this.replicas;
  }

  /** Stores their number. It must come before any write is acknowledged. */
  async remember(): Promise<void> {
    const { state, path } = this.#store;
    const { membership } = state.manifest.state;
    if (membership.copies === 1 + this.replicas) return;
    await path.begin();
    membership.copies = 1 + this.replicas;
    await path.maintenance.commit();
  }

  /** One that has not been heard from yet has the benefit of the doubt. */
  get connected(): number {
    let count = 0;
    for (const { source, error } of this.links)
      if (source !== undefined || error === undefined) count++;
    return count;
  }

  receivedBy(count: number): number {
    return this.#reachedBy(count, (source) => source.receivedCommit);
  }

  persistedBy(count: number): number {
    return this.#reachedBy(count, (source) => source.persistedCommit);
  }

  /** Connects, and commits the prepares that were left open. A replica that is down does not hold it up. */
  async start(): Promise<void> {
    const store = this.#store;
    const { prepares } = store;
    await prepares.start(this);
    const changed = (): void => {
      prepares.review();
      this.#onChange?.();
    };
    store.beforeClose = () => this.#close();
    this.links = this.#peers.map((peer) => new Link(store, peer, 1 + this.replicas, changed));
    await this.#until(() =>
      this.links.every(({ state }) => state !== 'connecting' && state !== 'catching-up'),
    );
    if (2 * (1 + this.connected) <= 1 + this.replicas) return;
    let isRecommitted = false;
    void prepares.recommitted().then(() => {
      isRecommitted = true;
      this.#onChange?.();
    });
    await Promise.resolve();
    await this.#until(() => isRecommitted);
  }

  async #close(): Promise<void> {
    const { commits, health } = this.#store.state;
    await this.#until(() =>
      this.links.every(({ source }) => (source?.receivedCommit ?? Infinity) >= commits.lastCommit),
    );
    await Promise.all(
      this.links.map((link) =>
        link.close().catch((error: unknown) => health.notify(typedError(error))),
      ),
    );
  }

  async #until(condition: () => boolean): Promise<void> {
    if (condition()) return;
    let cancelTimer!: () => void;
    await new Promise<void>((resolve) => {
      cancelTimer = this.#store.state.runtime.clock.after(PATIENCE_MS, resolve);
      this.#onChange = () => condition() && resolve();
    });
    cancelTimer();
    this.#onChange = undefined;
  }

  /** The highest commit number that `count` replicas have reached. */
  #reachedBy(count: number, commitOf: (source: Source) => number): number {
    let best = -1;
    for (const { source } of this.links) {
      const commit = source === undefined ? -1 : commitOf(source);
      if (commit <= best) continue;
      let atLeast = 0;
      for (const other of this.links)
        if (other.source !== undefined && commitOf(other.source) >= commit) atLeast++;
      if (atLeast >= count) best = commit;
    }
    return best;
  }
}
