/** What befalls a cluster under load. Each mishap ends with a rightful active copy open, and no other. */
import { openOn, promoteOn } from '../../../engine/api/open.js';
import { sleep } from '../../../wal/io/clock.js';
import { describeFault, injectFault, randomFault } from '../machine/faults.js';
import { BLANK_IMAGE } from '../machine/image.js';
import type { CrashKind } from '../model/prefix.js';
import type { Random } from '../random.js';
import { codeOf, Violation } from '../violation.js';
import type { Cluster } from './cluster.js';
import type { Host } from './host.js';
import type { Traffic } from './traffic.js';

/** Each is there as often as its weight. */
export const MISHAPS = [
  'disconnect',
  'partition',
  'partition',
  'mend',
  'mend',
  'crashReplica',
  'crashReplica',
  'eraseReplica',
  'restartActive',
  'restartActive',
  'cutActivePower',
  'cutActivePower',
  'blackout',
  'failOver',
  'failOver',
  'failOver',
  'dropAndFailOver',
  'trainApart',
  'failDisk',
] as const;

export type Mishap = (typeof MISHAPS)[number];

/** Past the last of these, a promotion has every copy to hand and must succeed. */
const ROUGH_PROMOTIONS: number = 2;

export class Mishaps implements Record<Mishap, () => unknown> {
  readonly #cluster: Cluster;
  readonly #traffic: Traffic;
  readonly #random: Random;

  constructor(cluster: Cluster, traffic: Traffic, random: Random) {
    this.#cluster = cluster;
    this.#traffic = traffic;
    this.#random = random;
  }

  disconnect(): void {
    const { hosts, network, counts, story } = this.#cluster;
    const host = this.#random.pick(hosts);
    story.push(`${host} has its connections reset`);
    counts.disconnects++;
    network.disconnect(host.id);
  }

  partition(): void {
    const { leader, followers } = this.#cluster;
    this.#cutOff(leader, this.#random.sample(followers, this.#random.integer(1, 2)));
  }

  mend(): void {
    this.#cluster.story.push('the network heals');
    this.#cluster.network.heal();
    this.#serveAll(this.#cluster.followers);
  }

  async crashReplica(): Promise<void> {
    const host = this.#random.pick(this.#cluster.followers);
    await this.#bringDown(host);
    if (this.#random.chance(0.5)) this.#cluster.serve(host);
  }

  eraseReplica(): void {
    const cluster = this.#cluster;
    const host = this.#random.pick(cluster.followers);
    cluster.crash(host, 'kill');
    cluster.story.push(`${host} is emptied`);
    cluster.counts.erasures++;
    host.image = BLANK_IMAGE;
    host.lostBelow = Infinity;
    host.lostAsActive = false;
    cluster.serve(host);
  }

  async restartActive(): Promise<void> {
    await this.#bringDown(this.#cluster.leader);
    await this.openLeader();
  }

  /** It strikes while a write is on a replica, and not yet on the active copy's disk. */
  async cutActivePower(): Promise<void> {
    const cluster = this.#cluster;
    const { leader, followers } = cluster;
    this.mend();
    await this.#traffic.writeAtMajority(leader.active!);
    cluster.crash(leader, 'power');
    if (this.#random.chance(0.3)) this.#cutOff(leader, followers);
    await this.openLeader();
  }

  /** The replicas cannot hear of the drop. */
  async dropAndFailOver(): Promise<void> {
    const { leader, followers } = this.#cluster;
    await this.#traffic.dropAfter(leader.active!, () => this.#cutOff(leader, followers));
    await this.failOver();
  }

  /** The old active copy and the new one each make a codebook, and give it the same number. */
  async trainApart(): Promise<void> {
    const cluster = this.#cluster;
    const { leader, followers } = cluster;
    this.#cutOff(leader, followers);
    await this.#traffic.train(leader.active!);
    await this.failOver();
    if (this.#random.chance(0.5)) cluster.network.heal();
    await this.#traffic.train(cluster.leader.active!);
  }

  async blackout(): Promise<void> {
    const cluster = this.#cluster;
    cluster.counts.blackouts++;
    for (const host of cluster.hosts) cluster.crash(host, 'power');
    this.#serveAll(cluster.followers);
    await (this.#random.chance(0.5) ? this.openLeader() : this.failOver());
  }

  async failOver(): Promise<void> {
    const cluster = this.#cluster;
    const random = this.#random;
    const { leader: old, followers, term, ledger } = cluster;
    if (random.chance(0.6)) await this.#bringDown(old);
    else if (random.chance(0.7)) this.#cutOff(old, followers);
    ledger.failOver(false);
    if (old.active) this.#traffic.start(old.active, 8);
    for (let attempt = 0; !(await this.#promote(old, attempt)); attempt++);
    if (cluster.leader === old) return;

    if (old.process === undefined && random.chance(0.5)) await this.#returnAsActive(old, term);
    if (old.active) {
      if (random.chance(0.7)) cluster.network.heal();
      this.#traffic.start(old.active, 8);
      this.#traffic.start(cluster.leader.active!, 8);
      await sleep(cluster.clock, random.pick([5, 50, 1500]));
      if (codeOf(old.active.bucket.stats().health.error) === 'FENCED') await this.#checkFence(old);
      else await this.#bringDown(old);
    }
    if (random.chance(0.7)) this.#serveAll([old]);
  }

  /** A replica must get over it by itself. An active copy is restarted if it has stopped. */
  async failDisk(): Promise<void> {
    const cluster = this.#cluster;
    const random = this.#random;
    const { leader } = cluster;
    this.mend();
    const host = random.pick(cluster.hosts);
    const { disk } = host.process!;
    const fault = randomFault(random, 60);
    cluster.story.push(`${host} meets ${describeFault(fault)}`);
    cluster.hasDiskErrors = true;
    const before = disk.failures.length;
    injectFault(disk, fault);
    this.#traffic.start(leader.active!, 12);
    await sleep(cluster.clock, random.pick([30, 200, 2000]));
    disk.heal();
    const failures = disk.failures.slice(before);
    cluster.counts.diskFaults += Math.sign(failures.length);
    // Work whose sync has failed clears up first, and only then stops the store.
    if (host === leader && failures.some(({ kind }) => kind.startsWith('sync')))
      await sleep(cluster.clock, 1000);
    if (leader.active!.bucket.stats().health.state !== 'failed') return;
    cluster.crash(leader, this.#anyKind());
    await this.openLeader();
  }

  /** It may crash a few times before it is open. */
  async openLeader(): Promise<void> {
    const cluster = this.#cluster;
    const { leader, ledger } = cluster;
    while (leader.active === undefined) {
      cluster.story.push(`${leader} opens as the active copy`);
      if (leader.lostBelow > 0) ledger.activeLostPower(cluster.doReplicasAnswer);
      cluster.boot(leader);
      if (this.#random.chance(0.2)) this.#doom(leader, 20);
      this.#crown(leader, await cluster.open(leader), cluster.term);
    }
    await this.#traffic.audit(leader.active);
  }

  async #promote(old: Host, attempt: number): Promise<boolean> {
    const cluster = this.#cluster;
    const random = this.#random;
    const isRough = attempt < ROUGH_PROMOTIONS;
    // The old active copy is all that is left if the others are empty.
    const heir = random.pick(isRough ? cluster.followers : cluster.hosts);
    if (!isRough) {
      if (old.active) await this.#bringDown(old);
      cluster.network.heal();
    }
    await this.#bringDown(heir, 'kill');
    const survivors = isRough ? cluster.followers : cluster.hosts;
    this.#serveAll(survivors.filter((host) => host !== heir));
    if (isRough && random.chance(0.2)) await this.#promoteAlone(heir);
    cluster.story.push(`${heir} is promoted`);
    cluster.boot(heir);
    if (isRough && random.chance(0.25)) {
      const victim = random.pick(cluster.followers);
      this.#doom(victim, 40, 'kill');
    }
    try {
      // With every copy to hand, too few can only mean that the others are empty.
      const bucket = await cluster.open(heir, promoteOn, { force: !isRough });
      if (bucket === undefined) return false;
      cluster.ledger.failOver(true);
      cluster.leader = heir;
      cluster.counts.promotions++;
      this.#crown(heir, bucket, ++cluster.term);
    } catch (error) {
      const code = codeOf(error);
      if (code !== 'BUCKET_NOT_FOUND' && !(isRough && code === 'REPLICATION')) throw error;
      cluster.story.push(`that is refused: ${(error as Error).message}`);
      await cluster.stop(heir);
      return false;
    } finally {
      for (const { process } of cluster.hosts) if (process) process.disk.beforeChange = undefined;
    }
    await this.#traffic.audit(heir.active!);
    return true;
  }

  async #returnAsActive(old: Host, term: number): Promise<void> {
    const cluster = this.#cluster;
    cluster.story.push(`${old} opens, as if it were still the active copy`);
    cluster.boot(old);
    try {
      this.#crown(old, await cluster.open(old), term);
    } catch (error) {
      if (!/^(NOT_ACTIVE|FENCED)$/.test(codeOf(error))) throw error;
      if (codeOf(error) === 'FENCED') await this.#checkFence(old);
      else await cluster.stop(old);
    }
  }

  async #promoteAlone(heir: Host): Promise<void> {
    const cluster = this.#cluster;
    cluster.story.push(`${heir} is promoted, naming no other copy`);
    cluster.boot(heir);
    const promoting = cluster.open(heir, promoteOn, { replicas: undefined });
    await refused(
      promoting,
      /^(REPLICATION|BUCKET_NOT_FOUND)$/,
      new Violation('durability', 'one copy of three was promoted alone'),
    );
    cluster.counts.lonePromotions++;
    await cluster.stop(heir);
  }

  /** For a copy that has found that it is fenced. It leaves the host down. */
  async #checkFence(old: Host): Promise<void> {
    const cluster = this.#cluster;
    const reading = old.active?.bucket.defaultCollection().exists('any');
    if (reading)
      await refused(reading, /^FENCED$/, new Violation('fencing', 'a fenced copy served a read'));
    await cluster.stop(old);
    cluster.story.push(`${old} opens without its replicas`);
    cluster.boot(old);
    const opening = cluster.open(old, openOn, { replicas: undefined });
    await refused(opening, /^FENCED$/, new Violation('fencing', 'a fenced copy was opened again'));
    cluster.counts.fenceChecks++;
    await cluster.stop(old);
  }

  #crown(host: Host, bucket: Awaited<ReturnType<Cluster['open']>>, term: number): void {
    const { process } = host;
    if (bucket === undefined || process === undefined) return;
    process.disk.beforeChange = undefined;
    const reign = this.#cluster.ledger.newReign(term, term < this.#cluster.term);
    host.active = { process, bucket, reign };
  }

  #serveAll(hosts: readonly Host[]): void {
    for (const host of hosts) if (host.process === undefined) this.#cluster.serve(host);
  }

  #cutOff(host: Host, others: readonly Host[]): void {
    const { network, counts, story } = this.#cluster;
    story.push(`${host} is cut off from ${others.join(' and ')}`);
    counts.partitions++;
    for (const other of others) network.partition(host.id, other.id);
  }

  #doom(host: Host, changesMax: number, kind: CrashKind = this.#anyKind()): void {
    this.#cluster.beforeSomeChange(host, changesMax, () => this.#cluster.crash(host, kind));
  }

  /** Closes it, or crashes it: in the middle of some work on its disk, if it does any soon. */
  async #bringDown(host: Host, kind: CrashKind = this.#anyKind()): Promise<void> {
    const cluster = this.#cluster;
    if (host.process === undefined) return;
    if (this.#random.chance(0.2)) return cluster.stop(host);
    if (this.#random.chance(0.6)) {
      this.#doom(host, 12, kind);
      await Promise.race([host.process.died, sleep(cluster.clock, 30)]);
    }
    cluster.crash(host, kind);
  }

  #anyKind(): CrashKind {
    return this.#random.pick<CrashKind>(['kill', 'power']);
  }
}

async function refused(call: Promise<unknown>, codes: RegExp, otherwise: Violation): Promise<void> {
  try {
    await call;
  } catch (error) {
    if (codes.test(codeOf(error))) return;
    throw error;
  }
  throw otherwise;
}
