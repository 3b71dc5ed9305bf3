// Durable writers, counters and replica readers on the official SDK, and the record of what they were told.
import { setTimeout as sleep } from 'node:timers/promises';
import couchbase from 'couchbase';
import * as assert from 'uvu/assert';
import { keyIn, SHARDS } from '../support/cluster.js';
import { eventually } from '../support/etcd.js';
import { range } from '../support/store.js';

const { DurabilityLevel } = couchbase;
const LEVELS = [
  DurabilityLevel.Majority,
  DurabilityLevel.MajorityAndPersistOnMaster,
  DurabilityLevel.PersistToMajority,
];
/** The least that the SDK allows a durable write. A call to a node that has died waits it out. */
const TIMEOUT_MS = 1500;
/** So that a slow machine fails no read. It is still shorter than a lease. */
const READ_TIMEOUT_MS = 3000;
const WRITE_EVERY_MS = 100;
const COUNTERS = SHARDS.filter((shard) => shard % 2 === 0).map((shard) => keyIn(shard, 'counter'));
const FIXTURES = SHARDS.map((shard) => keyIn(shard, 'fixture'));

/** What an outage may do to a call. Anything else is a failure. */
const EXPECTED =
  /^(?:(?:Una|A)mbiguousTimeout|RequestCanceled|Durability(?:Impossible|Ambiguous)|CasMismatch)Error$/;

/** Runs `work(traffic)` on three new nodes, and gives the traffic once it has stopped. */
export async function underTraffic(cluster, work) {
  await cluster.grow(3);
  const traffic = await Traffic.start((await cluster.connect()).docs);
  await work(traffic).finally(() => traffic.stop());
  return traffic;
}

export class Traffic {
  /** By key. Each is written once. */
  acknowledged = new Map();
  /** For each counter, the values that it has given out. */
  given = new Map(COUNTERS.map((key) => [key, []]));
  reads = 0;
  failedReads = [];
  #docs;
  #unexpected = [];
  /** For each shard, the writes that were acknowledged: when each began and ended. */
  #times = SHARDS.map(() => []);
  #calls = new Set();
  #isStopped = false;

  static async start(docs) {
    const options = { durabilityLevel: DurabilityLevel.PersistToMajority };
    await Promise.all([...COUNTERS, ...FIXTURES].map((key) => docs.insert(key, 0, options)));
    // A majority is not every replica.
    const hasSpread = async (key) => (await docs.getAllReplicas(key)).length > 1;
    for (const key of FIXTURES)
      await eventually('replicas have the fixtures', () => hasSpread(key));
    return new Traffic(docs);
  }

  constructor(docs) {
    this.#docs = docs;
    // Writes and reads start on time, however many earlier ones wait for a node that has gone.
    this.#repeat((count) => {
      for (const shard of SHARDS) this.#track(this.#write(shard, count));
      for (const place of range(4))
        this.#track(this.#read(FIXTURES[(4 * count + place) % FIXTURES.length]));
      return sleep(WRITE_EVERY_MS);
    });
    for (const key of [...COUNTERS, ...COUNTERS])
      this.#repeat((count) => this.#advance(key, count));
  }

  /** Milliseconds from `faultAt` until every shard has acknowledged a write begun at `since` or later. */
  async resumedAfter(faultAt, since = faultAt) {
    const firstOf = (times) => times.find(({ began }) => began >= since)?.ended;
    await eventually('writes resume', () => this.#times.every(firstOf));
    return Math.max(...this.#times.map(firstOf)) - faultAt;
  }

  async stop() {
    this.#isStopped = true;
    while (this.#calls.size > 0) await Promise.all(this.#calls);
  }

  async check(docs = this.#docs) {
    await this.checkWrites(docs);
    await this.checkCounters(docs);
    assert.equal(this.#unexpected, []);
  }

  /** Reads back everything that was acknowledged. */
  async checkWrites(docs = this.#docs) {
    const lost = [];
    const entries = [...this.acknowledged];
    const readBack = async () => {
      while (entries.length > 0) {
        const [key, value] = entries.pop();
        const found = await docs.get(key).catch((error) => {
          if (!(error instanceof couchbase.DocumentNotFoundError)) throw error;
        });
        if (found?.content !== value) lost.push(key);
      }
    };
    await Promise.all(range(32).map(readBack));
    assert.is(lost.length, 0, `acknowledged writes were lost: ${lost.slice(0, 10)}`);
  }

  async checkCounters(docs = this.#docs) {
    for (const [key, values] of this.given) {
      assert.ok(values.length > 0, `${key} never advanced`);
      assert.is(new Set(values).size, values.length, `${key} gave a value twice`);
      const highest = values.reduce((a, b) => Math.max(a, b));
      assert.ok((await docs.get(key)).content >= highest, `${key} has gone back`);
    }
  }

  #track(call) {
    const tracked = call.catch(this.#note).finally(() => this.#calls.delete(tracked));
    this.#calls.add(tracked);
  }

  #note = (error) => {
    const { name } = error.constructor;
    if (!EXPECTED.test(name)) this.#unexpected.push(`${name}: ${JSON.stringify(error.context)}`);
  };

  #repeat(step) {
    const loop = async () => {
      for (let count = 0; !this.#isStopped; count++) await step(count).catch(this.#note);
    };
    this.#track(loop());
  }

  #optionsFor(count) {
    return { durabilityLevel: LEVELS[count % LEVELS.length], timeout: TIMEOUT_MS };
  }

  async #write(shard, count) {
    const key = keyIn(shard, `write-${count}`);
    const began = performance.now();
    await this.#docs.upsert(key, count, this.#optionsFor(count));
    this.acknowledged.set(key, count);
    this.#times[shard].push({ began, ended: performance.now() });
  }

  async #advance(key, count) {
    await sleep(20);
    const { content, cas } = await this.#docs.get(key, { timeout: TIMEOUT_MS });
    await this.#docs.replace(key, content + 1, { cas, ...this.#optionsFor(count) });
    this.given.get(key).push(content + 1);
  }

  async #read(key) {
    const began = performance.now();
    try {
      assert.is((await this.#docs.getAnyReplica(key, { timeout: READ_TIMEOUT_MS })).content, 0);
      this.reads++;
    } catch (error) {
      this.failedReads.push(`${key} at ${(began / 1000).toFixed(1)} s: ${error.message}`);
    }
  }
}
