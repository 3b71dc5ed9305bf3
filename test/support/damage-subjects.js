// The stores that the damage trials start from, each with the list of writes that made it.
import assert from 'node:assert/strict';
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { DurabilityLevel, open } from 'settledb';
import { restoreDocument } from '../../dist/engine/api/bulk.js';
import { Coding } from '../../dist/format/record.js';
import { copyOf, layoutOf, order, QUICK_TRAINING, settled, train } from './damage.js';
import { seeded } from './seeded.js';
import { checkpoint, range, storePath } from './store.js';

const KEYS = range(24).map((index) => `key-${index}`);
const JSON_FLAGS = 0x0200_0000;
const FAR_FUTURE = 4_000_000_000;

export const RAW = {
  encode: ({ body, flags }) => [body, flags],
  decode: (body, flags) => ({ body, flags }),
};

export function collectionAt(bucket, path) {
  const [scope, name] = path.split('.');
  return bucket.scope(scope).collection(name);
}

const SCRIPTS = {
  'closed, all in the log': 'train write catalog write close',
  'closed, all checkpointed': 'train write catalog checkpoint large write checkpoint close',
  'closed, segments and log':
    'train write checkpoint large write checkpoint write catalog write close',
  'closed after crashes': 'train write checkpoint write crash write crash catalog write close',
  'crashed, all in the log': 'train write catalog write crash',
  'crashed, segments and log':
    'train write checkpoint large write checkpoint write catalog write crash',
  'crashed four times': 'write crash write catalog crash write crash write crash',
  'crashed in a checkpoint': 'train write checkpoint large write catalog write crashInCheckpoint',
  'closed, compacted': 'train write checkpoint large write catalog write compact close',
  'crashed in a compaction':
    'train write compact large write catalog write checkpoint crashInCompaction',
  'a backup, compacted and written to':
    'train write catalog write compact large write checkpoint write backup',
};

class Builder {
  dir = storePath();
  collections = ['_default._default', 'shop.orders', 'shop.old'];
  /** Each has `id`, `document` (undefined for a removal), `vbucket` and `seqno`. */
  writes = [];
  /** The number of writes made before shop.old was dropped. */
  writesBeforeDrop;
  /** The records as they were before each compaction or backup. */
  formerRecords = [];
  /** By id. */
  #live = new Map();
  #bucket;
  #random;

  constructor(seed) {
    this.#random = seeded(seed);
  }

  async #open() {
    const options = {
      vbuckets: 4,
      collections: this.collections.slice(1),
      cacheBytes: 0,
      compactionThreshold: 1,
      purgeInterval: 0,
      ...QUICK_TRAINING,
    };
    return (this.#bucket ??= await open(this.dir, options));
  }

  async write() {
    const bucket = await this.#open();
    const random = this.#random;
    for (let group = 0; group < 14; group++) {
      const path = random.pick(this.collections);
      const keys = [...new Set(range(1 + random.below(5)).map(() => random.pick(KEYS)))];
      const collection = collectionAt(bucket, path);
      if (group % 7 === 3) await this.#batch(bucket, collection, path, keys);
      else await Promise.all(keys.map((key) => this.#change(collection, path, key)));
      if (random.below(3) > 0) await bucket.persisted();
    }
  }

  /** Gives shop.orders and shop.old a codebook each. */
  async train() {
    const bucket = await this.#open();
    for (const path of this.collections.slice(1)) {
      await train(this.dir, (index) =>
        this.#writeObject(collectionAt(bucket, path), path, KEYS[index]),
      );
    }
  }

  /** Follows a checkpoint, and makes a generation of large values alone, which is kept as it is. */
  async large() {
    const collection = collectionAt(await this.#open(), 'shop.orders');
    for (const key of range(4).map((index) => `large-${index}`)) {
      const document = { ...this.#document(key), body: this.#largeBody() };
      this.#note(
        `shop.orders/${key}`,
        document,
        await restoreDocument(collection, { key, ...document }),
      );
    }
    await this.checkpoint();
  }

  async #writeObject(collection, path, key) {
    const content = order(this.#random.below(2 ** 20));
    const id = `${path}/${key}`;
    const xattrs = this.#live.get(id)?.xattrs ?? new Map();
    const document = {
      body: Buffer.from(JSON.stringify(content)),
      xattrs,
      flags: JSON_FLAGS,
      expiry: 0,
    };
    this.#note(id, document, await collection.upsert(key, content));
  }

  #largeBody() {
    return this.#random.bytes(2048 + this.#random.below(600));
  }

  async #change(collection, path, key) {
    if (this.#random.below(4) === 0) return this.#writeObject(collection, path, key);
    const id = `${path}/${key}`;
    const isRemoval = this.#live.has(id) && this.#random.below(3) === 0;
    const document = isRemoval ? undefined : this.#document(id);
    const result = await (isRemoval
      ? collection.remove(key)
      : restoreDocument(collection, { key, ...document }));
    this.#note(id, document, result);
  }

  /** Its keys are new, so that they have no xattrs for the batch to keep. */
  async #batch(bucket, collection, path, names) {
    const keys = names.map((name) => `${name}-batch-${this.writes.length}`);
    const documents = keys.map((key) => ({ ...this.#document(key), xattrs: new Map(), expiry: 0 }));
    const batch = bucket.batch();
    keys.forEach((key, at) => batch.upsert(collection, key, documents[at], { transcoder: RAW }));
    const results = await batch.commit({ durabilityLevel: DurabilityLevel.PersistToMajority });
    keys.forEach((key, at) => this.#note(`${path}/${key}`, documents[at], results[at]));
  }

  #document(id) {
    const random = this.#random;
    const text = JSON.stringify({ id, nonce: random.below(2 ** 32) });
    const body = random.pick([
      () => Buffer.from(text),
      () => Buffer.from(JSON.stringify(order(random.below(2 ** 20)))),
      () => (random.below(2) === 0 ? this.#largeBody() : Buffer.from(text)),
      () => random.bytes(random.below(300)),
      () => Buffer.from(`[${`${text},`.repeat(40)}0]`),
    ])();
    return {
      body,
      xattrs: new Map(random.below(5) === 0 ? [['tag', Buffer.from(text)]] : []),
      flags: random.below(2 ** 32),
      expiry: random.below(4) === 0 ? FAR_FUTURE + random.below(1000) : 0,
    };
  }

  #note(id, document, { token, seqno }) {
    this.writes.push({ id, document, vbucket: token.toJSON().partition_id, seqno });
    if (document === undefined) this.#live.delete(id);
    else this.#live.set(id, document);
  }

  async catalog() {
    const manager = (await this.#open()).collections();
    await manager.dropCollection('old', 'shop');
    await manager.createCollection('late', 'shop');
    this.collections[2] = 'shop.late';
    this.writesBeforeDrop = this.writes.length;
  }

  async checkpoint() {
    await checkpoint(await this.#open());
    await settled(this.dir);
  }

  async compact() {
    this.formerRecords.push(...layoutOf(this.dir).records);
    await this.#bucket.compact();
    await settled(this.dir);
  }

  async backup() {
    this.formerRecords.push(...layoutOf(this.dir).records);
    await this.#bucket.backup((this.dir = storePath()));
    await this.close();
  }

  async close() {
    await this.#bucket.close();
    this.#bucket = undefined;
  }

  async crash() {
    this.dir = copyOf(this.dir);
    await this.close();
  }

  crashInCheckpoint = () => this.#crashIn('checkpoint');
  crashInCompaction = () => this.#crashIn('compact');

  /** The segments have the step's bytes, and the manifest does not list them. */
  async #crashIn(step) {
    const image = copyOf(this.dir);
    await this[step]();
    await this.close();
    cpSync(join(this.dir, 'segments'), join(image, 'segments'), { recursive: true });
    this.dir = image;
  }
}

async function build([name, script], seed) {
  const builder = new Builder(seed);
  for (const step of script.split(' ')) await builder[step]();
  const layout = layoutOf(builder.dir);
  const gone = builder.formerRecords.map((record) => ({
    ...record,
    name: undefined,
    apart: undefined,
  }));
  const records = [...layout.records, ...gone];
  const writes = builder.writes.map((write) => ({
    ...write,
    ...records.find((each) => each.vbucket === write.vbucket && each.seqno === write.seqno),
  }));
  const lastBeforeDrop = Math.max(
    ...writes.slice(0, builder.writesBeforeDrop).map(({ commit }) => commit),
  );
  writes.sort((a, b) => a.commit - b.commit);

  /** The last write to each key, among those up to `commit`. */
  const stateAt = (commit) => {
    const isKept = (write) =>
      write.commit <= commit && (commit <= lastBeforeDrop || !write.id.startsWith('shop.old/'));
    return new Map(writes.filter(isKept).map((write) => [write.id, write]));
  };
  return { name, dir: builder.dir, ...layout, writes, stateAt, finalState: stateAt(Infinity) };
}

/** The trials would pass as well on stores that lacked these. */
const PARTS = {
  'a shaped record': ({ records }) => records.some(({ coding }) => coding === Coding.Shaped),
  'a record packed by a dictionary': ({ records }) =>
    records.some(({ coding }) => coding === Coding.Dictionary),
  'several runs': ({ runs }) => runs.length > 1,
  'a value file with maps': ({ valueFiles }) => valueFiles.some(({ id }) => id !== 0),
  'a generation kept for its values': ({ valueFiles }) => valueFiles.some(({ id }) => id === 0),
  'a witness': ({ witness }) => witness !== undefined,
};

async function buildAll() {
  const all = await Promise.all(Object.entries(SCRIPTS).map(build));
  for (const [part, has] of Object.entries(PARTS)) assert.ok(all.some(has), `no store has ${part}`);
  return all;
}

let subjects;

export function damageSubjects() {
  return (subjects ??= buildAll());
}
