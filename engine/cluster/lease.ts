/**
 * A node's right to serve.
 *
 * Invariant: it lapses here before etcd ends it. etcd counts from when a renewal arrives, and this
 * counts from before it was sent, and less. No other node takes over until etcd has ended it, so a
 * lapsed lease that is renewed after all has been good throughout.
 */
import { setTimeout } from 'node:timers/promises';
import { type Etcd, ETCD_RETRY_MS } from './etcd.js';

export const LEASE_MS: number = 4000;
/** The rest allows for clocks that run at different rates. */
const TRUSTED_MS: number = 0.9 * LEASE_MS;
const RENEW_MS: number = 500;

export interface LeaseListener {
  renewed(revision: number): void;
  failed(error: Error): void;
}

/** The monotonic clock stands still while the machine is suspended, so both are read. */
interface Moment {
  monotonic: number;
  wall: number;
}

const now = (): Moment => ({ monotonic: performance.now(), wall: Date.now() });

export class Lease {
  readonly id: string;
  hasEnded: boolean = false;
  readonly #etcd: Etcd;
  #renewedAt: Moment;
  #heldSince: number = performance.now();

  static async take(etcd: Etcd, listener: LeaseListener): Promise<Lease> {
    const askedAt = now();
    const lease = new Lease(etcd, await etcd.grant(LEASE_MS / 1000), askedAt);
    void lease.#keep(listener);
    return lease;
  }

  private constructor(etcd: Etcd, id: string, askedAt: Moment) {
    this.id = id;
    this.#etcd = etcd;
    this.#renewedAt = askedAt;
  }

  get isHeld(): boolean {
    const { monotonic, wall } = this.#renewedAt;
    return (
      !this.hasEnded && performance.now() - monotonic < TRUSTED_MS && Date.now() - wall < TRUSTED_MS
    );
  }

  /** For how long it has been held without a lapse. */
  get heldMs(): number {
    return this.isHeld ? performance.now() - this.#heldSince : 0;
  }

  /** Lets the other nodes take over at once. If etcd is down, they do when the lease has run out. */
  async giveUp(): Promise<void> {
    this.hasEnded = true;
    await this.#etcd.revoke(this.id).catch(() => undefined);
  }

  async #keep(listener: LeaseListener): Promise<void> {
    for (let hasFailed = false; ;) {
      await setTimeout(hasFailed ? ETCD_RETRY_MS : RENEW_MS, undefined, { ref: false });
      if (this.hasEnded) return;
      try {
        // A node that reaches etcd and hears nothing back does not serve. If its renewals went on
        // arriving, no other node could take its place.
        if (hasFailed) await this.#etcd.list();
        const askedAt = now();
        const revision = await this.#etcd.renew(this.id);
        if (revision === undefined) return void (this.hasEnded = true);
        if (!this.isHeld) this.#heldSince = performance.now();
        this.#renewedAt = askedAt;
        listener.renewed(revision);
        hasFailed = false;
      } catch (error) {
        listener.failed(error as Error);
        hasFailed = true;
      }
    }
  }
}
