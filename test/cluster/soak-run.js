// One run of the soak: a cluster under traffic, mishaps that follow from a seed, and the check of the history.
import { setTimeout as sleep } from 'node:timers/promises';
import * as assert from 'uvu/assert';
import { inCluster, keyIn, plant, SHARDS } from '../support/cluster.js';
import { ProxiedNetwork } from '../support/proxied-network.js';
import { seeded } from '../support/seeded.js';
import { noise, range } from '../support/store.js';
import { violationsIn } from './history.js';
import { allRunning, Machine } from './machines.js';
import { MISHAPS } from './mishaps.js';
import { Traffic } from './traffic.js';

/** A node whose disk has failed again and again stays out for up to 160 seconds. */
const SETTLE_MS_MAX = 240_000;
/** A signal takes a moment, in which the victim may still acknowledge a write. */
const SIGNAL_MS = 200;
const DISK_ERRORS = /^(?:InternalServerFailure|TemporaryFailure)Error$/;

export const seconds = (ms) => (ms / 1000).toFixed(1);

/**
 * Gives the `violations`, the `counts`, and the `outages` of the nodes that were halted. The options:
 *
 *   mishaps    Names from mishaps.js. Each strikes once, in an order that follows from the `seed`.
 *   overlaps   They strike without waiting for each other, and nodes also die in the middle of moves.
 *              Otherwise the cluster must ride out each one, and be whole again before the next.
 *   isBare     No proxies, no slow links and no faulty disks, so that times mean something.
 *   documents  How many to load first.
 */
export function soak(etcd, { replicas, imports = [], ...options }) {
  const delays = options.isBare ? [] : [plant('slow-links')];
  return inCluster(etcd, { replicas, imports: [...delays, ...imports] }, async (cluster) => {
    const network = options.isBare ? undefined : new ProxiedNetwork(etcd);
    return new SoakRun(cluster, network, options).run().finally(() => network?.close());
  });
}

class SoakRun {
  #options;
  #scene;
  #everyMachine = [];
  #outages = [];

  constructor(cluster, network, { nodes = 3, documents = 0, print = () => {}, ...options }) {
    this.#options = { nodes, documents, print, ...options };
    this.#scene = {
      cluster,
      network,
      overlaps: options.overlaps,
      counts: { lostChanges: 0 },
      outages: { etcd: 0 },
      addMachine: () => this.#addMachine(),
    };
  }

  async run() {
    const scene = this.#scene;
    const { nodes, documents, overlaps } = this.#options;
    scene.machines = await Promise.all(range(nodes).map((place) => this.#addMachine(place)));
    await scene.cluster.settled();
    const { docs } = await scene.cluster.connect();
    await load(docs, documents, overlaps);
    const traffic = (scene.traffic = await Traffic.start(docs));
    try {
      for (const { port } of scene.machines) traffic.watch(port);
      await traffic.resumedAfter(performance.now());
      await (overlaps ? this.#strikeAtOnce() : this.#strikeInTurn());
    } finally {
      await traffic.stop();
    }
    await traffic.readBack();
    await this.#checkLoaded();
    return { violations: this.#violations(), counts: this.#counts(), outages: this.#outages };
  }

  async #addMachine(place = this.#everyMachine.length) {
    const { cluster, network, traffic } = this.#scene;
    const machine = await Machine.start(cluster, network, place + 1);
    this.#everyMachine.push(machine);
    traffic?.watch(machine.port);
    return machine;
  }

  /** All that the seed decides is decided here, so that no timing can change it. */
  #schedule() {
    const { seed, mishaps, nodes } = this.#options;
    const { below } = seeded(seed);
    const left = [...mishaps];
    return mishaps.map(() => {
      const [name] = left.splice(below(left.length), 1);
      const victim = below(nodes);
      const other = (victim + 1 + below(nodes - 1)) % nodes;
      // The longer ones outlast the 10 seconds after which a replica that is out of reach is dropped.
      const [lastsMs, gapMs] = [1000 + below(13_000), 1000 + below(6000)];
      return { name, victim, other, lastsMs, gapMs, dice: seeded(below(2 ** 30)) };
    });
  }

  #strike({ name, dice, ...places }) {
    const [victim, other] = [places.victim, places.other].map(
      (place) => this.#scene.machines[place],
    );
    this.#say(
      `${name}: ${MISHAPS[name].text.replace('VICTIM', victim.name).replace('OTHER', other.name)}`,
    );
    return MISHAPS[name].strike({ ...this.#scene, victim, other, dice });
  }

  async #strikeInTurn() {
    const { cluster, traffic, machines } = this.#scene;
    for (const step of this.#schedule()) {
      const { halts, evicts } = MISHAPS[step.name];
      const victim = machines[step.victim];
      const start = performance.now();
      const heal = await this.#strike(step);
      if (halts) {
        const end = await traffic.resumedAfter(start + SIGNAL_MS);
        this.#outages.push({ name: step.name, start, end });
        this.#say(`  durable writes resumed after ${seconds(end - start)} s`);
      }
      if (halts || evicts) {
        await cluster.reaches('others have its shards', ({ shards }) =>
          shards.every(({ active, state }) => active !== victim.id && state !== 'opening'),
        );
      }
      if (evicts) {
        this.#say(`  others had its shards after ${seconds(performance.now() - start)} s`);
        await traffic.tempt(victim.port);
      }
      if (!halts && !evicts) await sleep(Math.max(0, start + step.lastsMs - performance.now()));
      await heal();
      await this.#settle();
    }
  }

  async #strikeAtOnce() {
    const { cluster, traffic } = this.#scene;
    await traffic.persistOnly();
    const schedule = this.#schedule();
    const calmFrom = Date.now() + schedule.reduce((sum, { gapMs }) => sum + gapMs, 0);
    cluster.imports.push(`${plant('fails-at-steps')}?${calmFrom}`);
    const lives = schedule.map(async (step, place) => {
      await sleep(schedule.slice(0, place).reduce((sum, { gapMs }) => sum + gapMs, 0));
      const heal = await this.#strike(step);
      await sleep(step.lastsMs);
      this.#say(`  ${step.name} ends`);
      await heal();
    });
    await Promise.all([...lives, sleep(calmFrom - Date.now())]);
    await this.#settle();
  }

  async #settle() {
    const { cluster, traffic, machines } = this.#scene;
    // etcd may go on listing a node whose process has ended, and writes show that it does no longer.
    do {
      await allRunning(machines);
      await traffic.resumedAfter(performance.now(), SETTLE_MS_MAX);
      await cluster.settled('ok', SETTLE_MS_MAX);
    } while (machines.some(({ node }) => node === undefined));
    this.#say('  the cluster is whole');
  }

  async #checkLoaded() {
    const { cluster, traffic } = this.#scene;
    const reply = await cluster.http(cluster.nodes[0], '/pools/default/buckets/default');
    const { itemCount } = (await reply.json()).basicStats;
    const readBack = traffic.calls.filter(({ isFinal, value }) => isFinal && value !== null);
    assert.ok(
      itemCount >= this.#options.documents + readBack.length,
      `only ${itemCount} documents are left`,
    );
  }

  #violations() {
    const { calls, replicaReads } = this.#scene.traffic;
    const hurtsDisk = this.#options.mishaps.some((name) => MISHAPS[name].hurtsDisk);
    const isAnswered = ({ outcome }) => outcome === 'ok';
    const during = ({ start, end }) =>
      replicaReads.filter((read) => read.start > start && read.start < end);
    for (const outage of this.#outages)
      outage.failedReplicaReads = during(outage).filter((read) => !isAnswered(read)).length;
    return [
      ...violationsIn(calls),
      ...calls
        .filter(({ surprise, error }) => surprise && !(hurtsDisk && DISK_ERRORS.test(error)))
        .map(({ key, surprise }) => ({ kind: 'unexpected error', key, text: surprise })),
      ...replicaReads
        .filter((read) => isAnswered(read) && read.value !== 0)
        .map(({ key, value }) => ({
          kind: 'unwritten value',
          key,
          text: `a replica gave ${value}`,
        })),
      ...this.#everyMachine.flatMap(({ name, crashes }) =>
        crashes.map((code) => ({ kind: 'crash', key: name, text: `it exited with ${code}` })),
      ),
    ];
  }

  #counts() {
    const { traffic, counts } = this.#scene;
    const count = (test) => traffic.calls.filter(test).length;
    const answered = (kind) => count((call) => call.kind === kind && call.outcome === 'ok');
    return {
      mishaps: this.#options.mishaps.length,
      restarts: this.#everyMachine.reduce((sum, { starts }) => sum + starts - 1, 0),
      'changes to files lost in power cuts': counts.lostChanges,
      calls: traffic.calls.length,
      'durable writes acknowledged': answered('write'),
      'counter values given': answered('count'),
      'reads answered': answered('read'),
      'calls refused': count(({ outcome }) => outcome === 'refused'),
      'calls with no known outcome': count(({ outcome }) => outcome === 'unknown'),
      'replica reads answered': traffic.replicaReads.filter(({ outcome }) => outcome === 'ok')
        .length,
    };
  }

  #say(text) {
    const line = `${seconds(performance.now())} s: ${text}`;
    this.#scene.cluster.log.push(line);
    this.#options.print(line);
  }
}

/** Documents of about 220 bytes. The bulk passes a checkpoint in some shards, whose new copies then need a snapshot. */
async function load(docs, count, withBulk) {
  let next = 0;
  const loadSome = async () => {
    while (next < count)
      await docs.upsert(`document:${next}`, { text: noise(105, next++).toString('hex') });
  };
  await Promise.all(range(128).map(loadSome));
  for (const shard of withBulk ? SHARDS.slice(0, 4) : [])
    await Promise.all(
      range(50).map((each) => docs.upsert(keyIn(shard, `bulk-${each}`), noise(100_000, each))),
    );
}
