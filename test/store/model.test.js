import { rmSync } from 'node:fs';
import fc from 'fast-check';
import { open } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { checkpoint, noise, storePath } from '../support/store.js';

const test = suite('against a model');

const SEED = Number(process.env.SEED ?? 20_260_101);
const RUNS = Number(process.env.RUNS ?? 15);
const COLLECTIONS = ['left', 'right'];
const KEYS = ['a', 'b', 'c', 'é', 'a\0', 'k'.repeat(250)];

const write = fc.record({
  verb: fc.constantFrom('insert', 'upsert', 'upsert', 'replace', 'remove'),
  collection: fc.constantFrom(...COLLECTIONS),
  key: fc.constantFrom(...KEYS),
  value: fc.oneof(
    fc.record({ n: fc.integer(), text: fc.string() }, { noNullPrototype: true }),
    fc.string({ unit: 'grapheme' }),
    fc.nat(1500).map((size) => noise(size, size)),
    fc.nat(3000).map((size) => Buffer.alloc(size, size)),
  ),
  cas: fc.constantFrom('none', 'none', 'none', 'current', 'wrong'),
  durabilityLevel: fc.constantFrom(0, 0, 0, 1, 2, 3),
});
const limits = fc.record({
  maxLogBytes: fc.constantFrom(8192, 32_768, 1 << 20),
  cacheBytes: fc.constantFrom(0, 2048, 1 << 20),
});
const step = fc.oneof(
  {
    weight: 10,
    arbitrary: fc.record({ writes: fc.array(write, { minLength: 1, maxLength: 12 }) }),
  },
  { weight: 2, arbitrary: fc.record({ reopen: limits }) },
  { weight: 2, arbitrary: fc.constant({ read: true }) },
  { weight: 1, arbitrary: fc.constant({ checkpoint: true }) },
  { weight: 1, arbitrary: fc.record({ recreate: fc.constantFrom(...COLLECTIONS) }) },
);

/** A store, and beside it a Map for each collection that says what the store should hold. */
class Run {
  dir = storePath();
  /** Each key's last write. A removed key keeps its entry, without `live`. */
  model = Object.fromEntries(COLLECTIONS.map((name) => [name, new Map()]));
  seqnos = new Map();
  casValues = new Set();

  async open(options) {
    this.bucket = await open(this.dir, { ...options, collections: COLLECTIONS, waitIfBusy: true });
  }

  async apply({ writes, reopen, read, recreate }) {
    if (writes) return this.write(writes);
    if (read) return this.check();
    if (reopen) return this.bucket.close().then(() => this.open(reopen));
    if (!recreate) return checkpoint(this.bucket);
    await this.bucket.collections().dropCollection(recreate, '_default');
    await this.bucket.collections().createCollection(recreate, '_default');
    this.model[recreate].clear();
  }

  /** The writes start together, and must end as if they had been made one by one. */
  async write(writes) {
    const casOf = ({ verb, collection, key, cas }) =>
      verb === 'insert'
        ? undefined
        : { wrong: '1', current: this.model[collection].get(key)?.cas }[cas];
    const calls = writes.map((each) => ({ ...each, cas: casOf(each) }));
    const outcomes = await Promise.allSettled(
      calls.map(({ verb, collection, key, value, cas, durabilityLevel }) => {
        const docs = this.bucket.collection(collection);
        const options = { cas, durabilityLevel, timeout: 60_000 };
        return verb === 'remove' ? docs.remove(key, options) : docs[verb](key, value, options);
      }),
    );
    calls.forEach((call, index) => this.judge(call, outcomes[index]));

    const results = outcomes.flatMap(({ value }) => value ?? []);
    for (const { token, seqno } of results.sort((a, b) => a.seqno - b.seqno)) {
      const vbucket = token.toJSON().partition_id;
      assert.is(seqno, (this.seqnos.get(vbucket) ?? 0) + 1, 'seqnos have no gaps or repeats');
      this.seqnos.set(vbucket, seqno);
    }
  }

  judge({ verb, collection, key, value, cas }, { value: result, reason }) {
    const before = this.model[collection].get(key) ?? { live: false, rev: 0, cas: '0' };
    assert.is(reason && (reason.code ?? reason), refusalOf(verb, cas, before));
    if (reason) return;
    assert.is(result.created, !before.live);
    // Once a tombstone is checkpointed, only its vBucket's highest deleted rev is left of it.
    assert.ok(before.live ? result.rev === before.rev + 1 : result.rev > before.rev, 'rev rises');
    assert.ok(BigInt(result.cas) > BigInt(before.cas), 'CAS rises');
    assert.not(this.casValues.has(result.cas), 'no CAS is given out twice');
    this.casValues.add(result.cas);
    this.model[collection].set(key, { ...result, content: value, live: verb !== 'remove' });
  }

  async check() {
    const essence = ({ content, cas, rev, seqno }) => ({ content, cas, rev, seqno });
    for (const name of COLLECTIONS) {
      const docs = this.bucket.collection(name);
      for (const key of KEYS) {
        const last = this.model[name].get(key);
        const found = await docs.get(key).then(essence, (error) => error.code);
        assert.equal(found, last?.live ? essence(last) : 'DOCUMENT_NOT_FOUND');
        assert.is((await docs.exists(key)).cas, found.cas);
      }
      assert.is(
        this.bucket.stats().collections.find((each) => each.name === name).documents,
        [...this.model[name].values()].filter(({ live }) => live).length,
      );
    }
    assert.is(this.bucket.stats().health.state, 'ok');
  }
}

function refusalOf(verb, cas, before) {
  if (verb === 'insert') return before.live ? 'DOCUMENT_EXISTS' : undefined;
  if (verb === 'upsert' && cas === undefined) return undefined;
  if (!before.live) return 'DOCUMENT_NOT_FOUND';
  return cas === undefined || cas === before.cas ? undefined : 'CAS_MISMATCH';
}

test('any mix of writes, reads, checkpoints, drops and reopens behaves like a Map', () => {
  const steps = fc.array(step, { maxLength: 40, size: 'max' });
  const holds = async (vbuckets, firstLimits, plan) => {
    const run = new Run();
    await run.open({ ...firstLimits, vbuckets });
    try {
      for (const each of [...plan, { read: true }, { reopen: {} }, { read: true }]) {
        await run.apply(each);
      }
    } finally {
      await run.bucket.close();
      rmSync(run.dir, { recursive: true });
    }
  };
  return fc.assert(fc.asyncProperty(fc.constantFrom(1, 3), limits, steps, holds), {
    seed: SEED,
    numRuns: RUNS,
    includeErrorInReport: true,
  });
});

test.run();
