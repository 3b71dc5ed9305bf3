// The soak's calls, and their history. One client of the official SDK makes the writes. Since that
// soon learns of a failover, bare connections also go on asking every node for every register.
import { setTimeout as sleep } from 'node:timers/promises';
import couchbase from 'couchbase';
import { keyIn, SHARDS, vbucketOf } from '../support/cluster.js';
import { eventually } from '../support/etcd.js';
import { range } from '../support/store.js';
import { frame, WireClient } from '../support/wire-client.js';

const { Majority, MajorityAndPersistOnMaster, PersistToMajority } = couchbase.DurabilityLevel;
/** The least that the SDK allows a durable write. A call to a node that has died waits it out. */
const TIMEOUT_MS = 1500;
/** Shorter than a lease, so that a replica read cannot get by through waiting for the failover. */
const REPLICA_TIMEOUT_MS = 3000;
const TICK_MS = 100;
const keysNamed = (name) => SHARDS.map((shard) => keyIn(shard, name));
const [REGISTERS, COUNTERS, FIXTURES] = ['register', 'counter', 'fixture'].map(keysNamed);

const REFUSED = /^(?:DurabilityImpossible|CasMismatch)Error$/;
/** What any outage may do to a call. */
const UNKNOWN = /^(?:(?:Una|A)mbiguousTimeout|RequestCanceled|DurabilityAmbiguous)Error$/;

export class Traffic {
  /** As history.js describes them. */
  calls = [];
  /** These are not in the history, since a replica may lag. They read documents that never change. */
  replicaReads = [];
  #docs;
  #levels = [Majority, MajorityAndPersistOnMaster, PersistToMajority];
  #nextValue = 0;
  /** For each shard, the durable writes that were acknowledged. */
  #acknowledged = SHARDS.map(() => []);
  #pending = new Set();
  #wires = new Set();
  #isStopped = false;

  static async start(docs) {
    const options = { durabilityLevel: PersistToMajority };
    await Promise.all([...COUNTERS, ...FIXTURES].map((key) => docs.insert(key, 0, options)));
    return new Traffic(docs);
  }

  constructor(docs) {
    this.#docs = docs;
    // Calls start on time, however many earlier ones wait for a node that has gone.
    this.#track(
      this.#repeat(TICK_MS, (tick) =>
        SHARDS.forEach((shard) => this.#track(this.#act(shard, tick))),
      ),
    );
  }

  /** Reads the registers from whichever node is on that port, from now on. */
  watch(port) {
    let wire;
    const sweep = async () => {
      wire ??= await this.#dial(port);
      if (wire === undefined || !(await this.#readRegisters(wire, port))) wire = undefined;
    };
    this.#track(this.#repeat(3 * TICK_MS, sweep));
  }

  /** Overwrites every register, and then reads them all from that node, which must be running. */
  async tempt(port) {
    const overwrite = (key) => eventually('a register is written', () => this.#write(key));
    await Promise.all(REGISTERS.map(overwrite));
    const wire = await this.#dial(port);
    if (wire !== undefined) await this.#readRegisters(wire, port);
    wire?.socket.destroy();
  }

  /**
   * A write at Majority may be in memory alone, and so it need not outlast the power of a majority.
   * This resolves once all of those are synced, and gives the way to allow more of them.
   */
  async persistOnly() {
    const levels = this.#levels;
    this.#levels = [MajorityAndPersistOnMaster, PersistToMajority];
    await eventually('no write at Majority is under way', () =>
      this.calls.every(({ level, end }) => level !== Majority || end !== undefined),
    );
    await this.resumedAfter(performance.now());
    return () => (this.#levels = levels);
  }

  /** The time by which every shard had acknowledged a durable write that began at `since` or later. */
  async resumedAfter(since, ms) {
    const firstOf = (calls) => calls.find(({ start }) => start >= since)?.end;
    await eventually('durable writes resume', () => this.#acknowledged.every(firstOf), ms);
    return Math.max(...this.#acknowledged.map(firstOf));
  }

  async stop() {
    this.#isStopped = true;
    for (const { socket } of this.#wires) socket.destroy();
    while (this.#pending.size > 0) await Promise.all(this.#pending);
  }

  /** Ends the history with a read of every key in it. */
  async readBack() {
    const keys = [...new Set(this.calls.map(({ key }) => key))];
    const readSome = async () => {
      while (keys.length > 0) {
        const call = await this.#read(keys.pop(), { isFinal: true });
        if (call.outcome !== 'ok') throw new Error(`${call.key} cannot be read: ${call.error}`);
      }
    };
    await Promise.all(range(32).map(readSome));
  }

  async #act(shard, tick) {
    const turn = tick + shard;
    if (turn % 4 === 0) this.#track(this.#readReplica(FIXTURES[shard]));
    if (turn % 2 === 0) {
      this.#track(this.#read(REGISTERS[shard]));
      return this.#write(keyIn(shard, `once-${tick}`));
    }
    this.#track(this.#write(REGISTERS[shard]));
    const key = COUNTERS[shard];
    if (turn % 4 === 3) return this.#increment(key);
    // These two race for one CAS.
    const { outcome, value, cas } = await this.#read(key);
    if (outcome === 'ok') await Promise.all(range(2).map(() => this.#replace(key, value + 1, cas)));
  }

  #read(key, { isFinal = false } = {}) {
    return this.#record({ kind: 'read', key, isFinal }, async () => {
      const found = await this.#docs
        .get(key, isFinal ? {} : { timeout: TIMEOUT_MS })
        .catch((error) => {
          if (!(error instanceof couchbase.DocumentNotFoundError)) throw error;
        });
      return { value: found?.content ?? null, cas: found?.cas };
    });
  }

  #write(key) {
    const value = this.#nextValue++;
    return this.#durably({ kind: 'write', key, value }, async (options) => {
      await this.#docs.upsert(key, value, options);
    });
  }

  #replace(key, value, cas) {
    return this.#durably({ kind: 'count', key, value }, async (options) => {
      await this.#docs.replace(key, value, { ...options, cas });
    });
  }

  #increment(key) {
    return this.#durably({ kind: 'count', key }, async (options) => ({
      value: (await this.#docs.binary().increment(key, 1, options)).value,
    }));
  }

  /** Whether it was acknowledged. */
  async #durably(fields, send) {
    const level = this.#levels[this.calls.length % this.#levels.length];
    const call = await this.#record({ ...fields, level }, () =>
      send({ durabilityLevel: level, timeout: TIMEOUT_MS }),
    );
    if (call.outcome === 'ok') this.#acknowledged[vbucketOf(call.key) >> 6].push(call);
    return call.outcome === 'ok';
  }

  #readReplica(key) {
    const send = async () => ({
      value: (await this.#docs.getAnyReplica(key, { timeout: REPLICA_TIMEOUT_MS })).content,
    });
    return this.#record({ key }, send, this.replicaReads);
  }

  /** `send` gives further fields for the call. */
  async #record(fields, send, list = this.calls) {
    const call = { ...fields, start: performance.now() };
    list.push(call);
    try {
      Object.assign(call, await send(), { outcome: 'ok' });
    } catch (error) {
      call.error = error.constructor.name;
      call.outcome = REFUSED.test(call.error) ? 'refused' : 'unknown';
      if (call.outcome === 'unknown' && !UNKNOWN.test(call.error))
        call.surprise = `${call.error}: ${JSON.stringify(error.context)}`;
    }
    call.end = performance.now();
    return call;
  }

  /** Undefined if no node answers there. */
  async #dial(port) {
    const wire = new WireClient(port);
    this.#wires.add(wire);
    wire.socket.on('close', () => this.#wires.delete(wire));
    return wire.ready().catch(() => void wire.socket.destroy());
  }

  /** A node that says that the key is not its own has made no read. False if the connection has ended. */
  async #readRegisters(wire, port) {
    const start = performance.now();
    wire.send(
      ...REGISTERS.map((key, opaque) => frame(0x00, { key, opaque, vbucket: vbucketOf(key) })),
    );
    for (let left = REGISTERS.length; left > 0; left--) {
      const reply = await wire.next();
      if (reply === 'closed') return false;
      if (reply.status > 1) continue;
      const value = reply.status === 0 ? JSON.parse(reply.value) : null;
      const [key, end] = [REGISTERS[reply.opaque], performance.now()];
      this.calls.push({ kind: 'read', key, value, start, end, outcome: 'ok', by: `port ${port}` });
    }
    return true;
  }

  async #repeat(pauseMs, step) {
    for (let count = 0; !this.#isStopped; count++, await sleep(pauseMs)) await step(count);
  }

  #track(work) {
    const tracked = work.finally(() => this.#pending.delete(tracked));
    this.#pending.add(tracked);
  }
}
