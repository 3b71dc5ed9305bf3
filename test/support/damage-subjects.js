// The stores that the damage trials start from, each with the list of writes that made it.
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { DurabilityLevel, open } from 'settledb';
import { restoreDocument } from '../../dist/engine/api/bulk.js';
import { copyOf, layoutOf } from './damage.js';
import { seeded } from './seeded.js';
import { checkpoint, range, storePath } from './store.js';

const KEYS = range(24).map((index) => `key-${index}`);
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
  'closed, all in the log': 'write catalog write close',
  'closed, all checkpointed': 'write catalog checkpoint write checkpoint close',
  'closed, segments and log': 'write checkpoint write checkpoint write catalog write close',
  'closed after crashes': 'write checkpoint write crash write crash catalog write close',
  'crashed, all in the log': 'write catalog write crash',
  'crashed, segments and log': 'write checkpoint write checkpoint write catalog write crash',
  'crashed four times': 'write crash write catalog crash write crash write crash',
  'crashed in a checkpoint': 'write checkpoint write catalog write crashInCheckpoint',
  'closed, compacted': 'write checkpoint write catalog write compact close',
  'crashed in a compaction': 'write compact write catalog write checkpoint crashInCompaction',
  'a backup, compacted and written to': 'write catalog write compact write checkpoint write backup',
};

class Builder {
  dir = storePath();
  collections = ['_default._default', 'shop.orders', 'shop.old'];
  /** Each has `id`, `document` (undefined for a removal), `vbucket` and `seqno`. */
  writes = [];
  /** The number of writes made before shop.old was dropped. */
  writesBeforeDrop;
  /** The records as they were before each compaction. */
  formerRecords = [];
  #live = new Set();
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

  async #change(collection, path, key) {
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
      () => Buffer.from(text),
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
    else this.#live.add(id);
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
  }

  async compact() {
    this.formerRecords.push(...layoutOf(this.dir).records);
    await this.#bucket.compact();
  }

  async backup() {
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
  const gone = builder.formerRecords.map((record) => ({ ...record, name: undefined }));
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

let subjects;

export function damageSubjects() {
  return (subjects ??= Promise.all(Object.entries(SCRIPTS).map(build)));
}
