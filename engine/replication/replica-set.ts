/** An active store's replicas, and how far enough of them have got. */
import { RollbackError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/io/disk.js';
import type { Quorum, Store } from '../store/index.js';
import { Link } from './link.js';
import type { Peer } from './peer.js';
import { SetAsideWatch } from './set-aside-watch.js';

/** How long opening and closing wait for replicas that answer, and are not yet up to date. */
const PATIENCE_MS: number = 3000;

export class ReplicaSet implements Quorum {
  readonly replicas: number;
  links: readonly Link[] = [];
  readonly #store: Store;
  readonly #peers: readonly Peer[];
  readonly #ownSetAside: SetAsideWatch;
  /** The files last reported for each copy, as text. */
  readonly #reported: Map<object, string> = new Map();
  #onChange: (() => void) | undefined;

  /**
   * With no list, the replicas that the store last had count as down. Otherwise a program that
   * forgot them would acknowledge durable writes alone, even after another copy was promoted.
   */
  constructor(
    store: Store,
    peers: readonly Peer[] | undefined,
    replicas: number | undefined = peers?.length,
  ) {
    this.replicas = replicas ?? store.follower.version.membership.copies - 1;
    this.#store = store;
    this.#peers = peers ?? [];
    const own = (this.#ownSetAside = new SetAsideWatch(store, () =>
      this.#reportSetAside(own, 'this copy', own.files),
    ));
  }

  get areUnnamed(): boolean {
    return this.#peers.length < this.replicas;
  }

  /** Stores their number. It must come before any write is acknowledged. */
  async remember(): Promise<void> {
    const { epoch, copies } = this.#store.follower.version.membership;
    if (copies !== 1 + this.replicas) await this.#store.replica.setEpoch(epoch, 1 + this.replicas);
  }

  /** One that has not been heard from yet has the benefit of the doubt. */
  get connected(): number {
    return this.agreed(connectedOf);
  }

  receivedBy(count: number): number {
    return this.agreed((links) => reachedBy(links, count, 'receivedCommit'));
  }

  persistedBy(count: number): number {
    return this.agreed((links) => reachedBy(links, count, 'persistedCommit'));
  }

  /** Connects, and commits the prepares that were left open. A replica that is down does not hold it up. */
  async start(): Promise<void> {
    const store = this.#store;
    const { prepares } = store;
    await prepares.start(this);
    store.events.on('drained', () => this.finish());
    this.links = this.#peers.map((peer) => this.linkTo(peer));
    if (this.#peers.length > 0) this.#ownSetAside.look();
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

  /** Applies `measure` to the links that count towards a durable write. */
  protected agreed(measure: (links: readonly Link[]) => number): number {
    return measure(this.links);
  }

  protected linkTo(peer: Peer): Link {
    const onChange = (): void => {
      this.#store.prepares.review();
      // A cluster's links are not to `#peers`, and there each node reports its own rollbacks.
      if (this.#peers.includes(peer))
        this.#reportSetAside(peer, `the replica ${peer.address}`, link.setAside);
      this.#onChange?.();
    };
    const link = new Link(this.#store, peer, 1 + this.replicas, onChange);
    return link;
  }

  protected async finish(): Promise<void> {
    const { follower, health } = this.#store;
    this.#ownSetAside.stop();
    await this.#until(() =>
      this.links.every(({ source }) => (source?.receivedCommit ?? Infinity) >= follower.lastCommit),
    );
    await Promise.all(
      this.links.map((link) =>
        link.close().catch((error: unknown) => health.notify(typedError(error))),
      ),
    );
  }

  /** The store is degraded for as long as a copy has such files, since nobody may be listening to `onError`. */
  #reportSetAside(source: object, copy: string, files: readonly string[]): void {
    const list = files.join(', ');
    if (list === (this.#reported.get(source) ?? '')) return;
    this.#reported.set(source, list);
    const { health } = this.#store;
    health.recovered(source);
    if (files.length === 0) return;
    const message = `${copy} was rolled back, and has set aside writes that the store lacks: ${list}. Import those that you want, and then move or remove the files`;
    health.troubled(source, new RollbackError(message, files));
  }

  async #until(condition: () => boolean): Promise<void> {
    if (condition()) return;
    let cancelTimer!: () => void;
    await new Promise<void>((resolve) => {
      cancelTimer = this.#store.runtime.clock.after(PATIENCE_MS, resolve);
      this.#onChange = () => condition() && resolve();
    });
    cancelTimer();
    this.#onChange = undefined;
  }
}

function connectedOf(links: readonly Link[]): number {
  let count = 0;
  for (const { source, error } of links) if (source !== undefined || error === undefined) count++;
  return count;
}

/** The highest commit number that `count` of the links have reached. */
function reachedBy(
  links: readonly Link[],
  count: number,
  mark: 'receivedCommit' | 'persistedCommit',
): number {
  let best = -1;
  for (const { source } of links) {
    const commit = source?.[mark] ?? -1;
    if (commit <= best) continue;
    let atLeast = 0;
    for (const other of links) if ((other.source?.[mark] ?? -1) >= commit) atLeast++;
    if (atLeast >= count) best = commit;
  }
  return best;
}
