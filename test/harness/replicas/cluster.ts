/** Three hosts on one clock and one network, and the things that an operator or an accident does to one. */
import type { Bucket } from '../../../engine/api/bucket.js';
import {
  checkStoreOptions,
  openOn,
  type OpenOptions,
  type PromoteOptions,
} from '../../../engine/api/open.js';
import { ReplicaNode } from '../../../engine/replication/replica-node.js';
import type { Network } from '../../../engine/replication/wire.js';
import { sleep } from '../../../wal/io/clock.js';
import { SimulatedClock } from '../machine/clock.js';
import { FIRST_BOOT_MS, STORE_FOLDER, type Tampering } from '../machine/machine.js';
import { cutPower } from '../machine/power-cut.js';
import type { CrashKind } from '../model/prefix.js';
import type { Random } from '../random.js';
import { countCrash, type CrashReport } from '../report.js';
import { type StorageCounts, zeroCounts } from '../storage-counts.js';
import { codeOf, unexpected, Violation } from '../violation.js';
import { messageCounter, REPLICA_EVENTS, type ReplicaCounts } from './counts.js';
import { Host } from './host.js';
import { Ledger } from './ledger.js';
import { SimulatedNetwork, type Tap } from './network.js';
import { Process } from './process.js';

const SECRET: string = 'simulated';
/** Far beyond every timeout of the engine's, and of the workload's. */
const PATIENCE_MS: number = 120_000;
/** What a connection may end with when no disk has failed. */
const CONNECTION_TROUBLE: RegExp =
  /closed the connection|has not answered|taken its place|another secret|promoted|is closed/;
/** A forced promotion says so when the other copies are empty. The ledger judges what was really lost. */
const PROMOTION_WARNING: RegExp = /may lack acknowledged writes/;

export interface ReplicaTampering extends Tampering {
  message?: Tap;
}

export class Cluster {
  readonly clock: SimulatedClock;
  readonly network: SimulatedNetwork;
  readonly ledger: Ledger = new Ledger();
  readonly hosts: readonly Host[] = [0, 1, 2].map((id) => new Host(id));
  readonly counts: ReplicaCounts;
  readonly options: OpenOptions;
  /** What has been done so far, to explain a failure. */
  readonly story: string[] = [];
  /** Rejects when a check in the background fails. */
  readonly failed: Promise<never>;
  fail!: (error: unknown) => void;
  /** The host whose folder is the rightful active copy. */
  leader: Host = this.hosts[0]!;
  term: number = 0;
  hasDiskErrors: boolean = false;
  readonly #random: Random;
  readonly #report: CrashReport;
  readonly #tampering: ReplicaTampering;

  constructor(
    random: Random,
    options: OpenOptions,
    report: CrashReport,
    tampering: ReplicaTampering,
  ) {
    this.clock = new SimulatedClock(FIRST_BOOT_MS, random.pick([0.001, 0.001, 0.02]));
    this.network = new SimulatedNetwork(this.clock, random.fork());
    this.counts = report.replicas ??= zeroCounts(REPLICA_EVENTS);
    this.options = { ...options, onError: this.#onError };
    this.failed = new Promise((_, reject) => (this.fail = reject));
    this.#random = random;
    this.#report = report;
    this.#tampering = tampering;
  }

  get storageCounts(): StorageCounts {
    return this.#report.storage;
  }

  get followers(): Host[] {
    return this.hosts.filter((host) => host !== this.leader);
  }

  /** Whether each replica is running, and the leader can reach it. */
  get doReplicasAnswer(): boolean {
    return this.followers.every(
      ({ id, node }) => node !== undefined && !this.network.isPartitioned(this.leader.id, id),
    );
  }

  /** Starts a process that has yet to be given a role. */
  boot(host: Host): Process {
    this.ledger.copyLost(host.lostBelow, host.lostAsActive);
    host.lostBelow = 0;
    const random = this.#random.fork();
    return (host.process = new Process(
      this.clock,
      host.image,
      random,
      this.#tampering,
      this.storageCounts,
    ));
  }

  serve(host: Host): void {
    this.story.push(`${host} starts as a replica`);
    host.node = new ReplicaNode(this.boot(host).runtime, STORE_FOLDER, {
      secret: SECRET,
      store: checkStoreOptions(this.options),
      onEvent: (event) => event instanceof Error && this.#onError(event),
    });
  }

  /** Opens or promotes the folder of a host that has booted. Undefined if it crashes meanwhile. */
  async open(
    host: Host,
    opener: typeof openOn = openOn,
    overrides: PromoteOptions = {},
  ): Promise<Bucket | undefined> {
    const process = host.process!;
    const replicas = this.hosts.filter((other) => other !== host).map(({ address }) => address);
    const options = { ...this.options, replicas, replicaSecret: SECRET, ...overrides };
    const opening = opener(process.runtime, STORE_FOLDER, options, this.#networkOf(host));
    const bucket = await this.inTime(`opening ${host}`, Promise.race([process.died, opening]));
    if (bucket === undefined) this.#report.crashesInRecovery++;
    else this.#tampering.bucket?.(bucket);
    return bucket;
  }

  crash(host: Host, kind: CrashKind): void {
    if (host.process === undefined) return;
    this.story.push(`${host} ${kind === 'kill' ? 'is killed' : 'loses power'}`);
    countCrash(this.#report, kind);
    if (kind === 'power') {
      host.lostAsActive = host === this.leader;
      host.lostBelow = Ledger.syncedLevel(host.lostAsActive);
    }
    this.#countUpkeep(host);
    this.network.abandon(host.id, kind === 'kill' || this.#random.chance(0.7));
    this.#end(host);
    if (kind === 'power') host.image = cutPower(host.image, this.#random);
  }

  /** Has `strike` called just before one of the host's next changes to its disk. */
  beforeSomeChange({ process }: Host, changesMax: number, strike: () => void): void {
    let left = this.#random.integer(1, changesMax);
    process!.disk.beforeChange = () => void (--left === 0 && !process!.isDead && strike());
  }

  /** Closes whatever the host runs, and checks that nothing is left of it. */
  async stop(host: Host): Promise<void> {
    const { process, active, node } = host;
    if (process === undefined) return;
    this.story.push(`${host} is closed`);
    process.disk.beforeChange = undefined;
    this.#countUpkeep(host);
    host.active = host.node = undefined;
    const closing = Promise.all([active?.bucket.close(), node?.close()]).catch((error: Error) => {
      if (!this.isDiskError(error)) throw error;
    });
    await this.inTime(`closing ${host}`, closing);
    await sleep(this.clock, 1);
    process.checkAtRest();
    this.#end(host);
  }

  /** It may have come from another copy, as text. */
  isDiskError({ message }: Error): boolean {
    return this.hasDiskErrors && /EIO|ENOSPC|EMFILE/.test(message);
  }

  async inTime<Result>(what: string, work: Promise<Result>): Promise<Result> {
    const hang = (): void => this.fail(new Violation('liveness', `${what} never ends`));
    const cancel = this.clock.after(PATIENCE_MS, hang);
    try {
      return await work;
    } finally {
      cancel();
    }
  }

  #end(host: Host): void {
    host.image = host.process!.end();
    host.process = host.active = host.node = undefined;
  }

  #countUpkeep({ active, node }: Host): void {
    const stats = active?.bucket.stats() ?? node?.store?.stats({});
    this.counts.checkpoints += stats?.log.checkpoints ?? 0;
    this.counts.compactions += stats?.compaction.segmentsRewritten ?? 0;
  }

  #networkOf({ id, process }: Host): Network {
    return {
      dial: ({ port }) => {
        const { node } = this.hosts[port - 1]!;
        const count = messageCounter(
          this.counts,
          () => node?.store?.follower.version.codebooks ?? [],
        );
        const [near, far] = this.network.connect(id, port - 1, (bytes) => {
          count(bytes);
          return this.#tampering.message?.(bytes) ?? bytes;
        });
        // A process that has died runs on to the end of its turn, unseen.
        if (process!.isDead) near.close();
        if (node === undefined || process!.isDead) far.close();
        else node.serve(far);
        return near;
      },
    };
  }

  readonly #onError = (error: Error): void => {
    if (this.hosts.some(({ process }) => process?.disk.explainsDamage(error))) return;
    if (codeOf(error) === 'ROLLBACK') return void this.counts.rollbackReports++;
    const isExpected = [CONNECTION_TROUBLE, PROMOTION_WARNING].some((text) =>
      text.test(error.message),
    );
    if (!isExpected && !this.isDiskError(error)) this.fail(unexpected(error));
  };
}
