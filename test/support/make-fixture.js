// Writes test/fixtures/format-N for the present format version. It refuses to replace one: what a
// release has stored must open in every later one. Run it once, when the version rises.
import { execFileSync } from 'node:child_process';
import assert from 'node:assert/strict';
import { cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { setTimeout } from 'node:timers/promises';
import { promisify } from 'node:util';
import { DurabilityLevel, MutateInSpec, open, StructuredTranscoder } from 'settledb';
import { SettledbStore } from 'settledb/express-session';
import { KeyvSettledb } from 'settledb/keyv';
import { FORMAT_VERSION } from '../../dist/format/file-header.js';
import { decodeManifest } from '../../dist/format/manifest.js';
import { BIN } from './cli.js';
import { layoutOf } from './damage.js';
import { inGroup } from './replica-group.js';
import { noise, range, storePath } from './store.js';
import { TYPED } from './typed-fixture.js';

const FOLDER = fileURLToPath(new URL(`../fixtures/format-${FORMAT_VERSION}`, import.meta.url));
const EXPIRY_TIME = 4_000_000_000;
const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority };
const STORED = { purgeInterval: 2 ** 31 - 1, collections: ['shop.orders', 'shop.dropped'] };
const INDEX = { on: ['n', 'status'], unique: true };
/** With so short a log, a few documents are enough for a codebook. */
const SHORT_LOG = { maxLogBytes: 256 * 1024 };
/** Unix milliseconds, within a second. */
const ENTRY_END = 1000 * EXPIRY_TIME + 123;

function order(n) {
  const lines = [{ article: `ART-${n % 3}`, price: 9.95 + n, share: n / 7, weight: 0.000125 }];
  return { number: 1000 + n, status: 'ready for dispatch', paid: n % 2 === 0, note: null, lines };
}

function manifestIn(dir) {
  return decodeManifest(readFileSync(join(dir, 'manifest-a')), dir);
}

/** Notes what each write should leave, from its arguments and its result. Nothing is read back. */
class Writer {
  documents = new Map();
  removed = [];

  constructor(bucket) {
    this.bucket = bucket;
  }

  collection(path) {
    const [scope, name] = path.split('.');
    return this.bucket.scope(scope).collection(name);
  }

  async upsert(path, key, value, options = DURABLE) {
    const { cas, rev, seqno } = await this.collection(path).upsert(key, value, options);
    const content = Buffer.isBuffer(value) ? { base64: value.toString('base64') } : { value };
    const expiryTime = options.expiry === undefined ? 0 : options.expiry / 1000;
    this.documents.set(key, { path, key, ...content, cas, rev, seqno, expiryTime, xattrs: {} });
  }

  async setXattr(key, name, value) {
    const document = this.documents.get(key);
    const specs = [MutateInSpec.upsert(name, value, { xattr: true })];
    const { cas, rev, seqno } = await this.collection(document.path).mutateIn(key, specs, DURABLE);
    Object.assign(document, { cas, rev, seqno }).xattrs[name] = value;
  }

  async remove(key) {
    const { path, xattrs } = this.documents.get(key);
    await this.collection(path).remove(key, DURABLE);
    this.documents.delete(key);
    this.removed.push({ path, key, xattrs });
  }

  /** Enough of one shape to have a codebook made. */
  async teachShapes() {
    for (const n of range(48)) await this.upsert('shop.orders', `taught:${n}`, order(n));
  }

  async writeEveryKind(tag) {
    const [plain, orders] = ['_default._default', 'shop.orders'];
    for (const n of [...range(12), ...range(6)]) await this.upsert(orders, `${tag}:${n}`, { n });
    await this.upsert(plain, `${tag}:text é€😀`, 'Grüße');
    await this.upsert(plain, `${tag}:bytes`, noise(300));
    await this.upsert(plain, `${tag}:large`, noise(2500));
    await this.upsert(orders, `${tag}:shaped`, order(50));
    await this.upsert(orders, `${tag}:by dictionary`, 'ready for dispatch, ready for dispatch');
    await this.upsert(plain, `${tag}:compressed`, { text: 'again and '.repeat(200) });
    await this.upsert(plain, `${tag}:expires`, [1], { expiry: new Date(1000 * EXPIRY_TIME) });
    await this.setXattr(`${tag}:0`, 'audit', { by: 'import' });
    await this.setXattr(`${tag}:1`, '_sync', { round: 7 });
    await this.remove(`${tag}:1`);
    await this.remove(`${tag}:2`);
  }

  get expected() {
    return {
      documents: [...this.documents.values()],
      removed: this.removed,
      indexes: [{ name: 'n', ...INDEX }],
    };
  }
}

/** Compacted segments with a log on top, the replica of that, an export and a feed's cursor. */
async function closedStore() {
  const dir = join(FOLDER, 'closed');
  const bucket = await open(dir, {
    ...STORED,
    ...SHORT_LOG,
    vbuckets: 4,
    replicas: [join(FOLDER, 'replica')],
  });
  const writer = new Writer(bucket);
  await writer.collection('shop.orders').createIndex('n', INDEX);
  await writer.teachShapes();
  await writer.writeEveryKind('old');
  await writer.collection('shop.dropped').upsert('gone', 1);
  await bucket.collections().dropCollection('dropped', 'shop');
  await bucket.compact();
  let cursor;
  for await (const change of bucket.changes()) ({ cursor } = change);
  await writer.writeEveryKind('new');
  await bucket.close();
  const { codebooks, runs, valueFiles } = manifestIn(dir);
  assert.ok(codebooks.some(({ shapes, dictionary }) => shapes.length * dictionary.length > 0));
  assert.ok(runs.length > 0 && valueFiles.length > 0);
  execFileSync(process.execPath, [BIN, 'export', dir, join(FOLDER, 'export.jsonl')]);
  return { ...writer.expected, cursor };
}

/** The files of an open store with the default 1,024 vBuckets, as a killed process leaves them. */
async function crashedStore() {
  const dir = storePath();
  const bucket = await open(dir, STORED);
  const writer = new Writer(bucket);
  await writer.collection('shop.orders').createIndex('n', INDEX);
  await writer.writeEveryKind('new');
  await bucket.collections().dropCollection('dropped', 'shop');
  cpSync(dir, join(FOLDER, 'crashed'), { recursive: true });
  await bucket.close();
  return writer.expected;
}

function assertKinds(dir, kinds) {
  const found = new Set(layoutOf(dir).records.map(({ kind }) => kind));
  for (const kind of kinds) assert.ok(found.has(kind), `${dir} has no record of kind ${kind}`);
}

/** Those of the adapters' keys that are too long, or look like a digest, are stored as digests. */
async function writeEntries(cache) {
  const keys = ['short', 'long é'.repeat(60), '#marked'];
  const namespaces = ['', 'app', 'with:colon'];
  for (const namespace of namespaces) {
    const keyv = Object.assign(new KeyvSettledb(cache), { namespace });
    for (const key of keys) await keyv.set(key, namespace, ENTRY_END - Date.now());
    await keyv.set('lasting', new Date(0));
  }
  const session = { cookie: { expires: new Date(ENTRY_END) }, user: 'ada' };
  const sessions = new SettledbStore(cache);
  for (const key of keys) await promisify(sessions.set).call(sessions, key, session);
  return { keys, namespaces, session, end: ENTRY_END };
}

/**
 * What the features above plain documents store, with its export. The backup was brought up to date
 * once, and lacks only the last transaction.
 */
async function featuresStore() {
  const [dir, backup] = [join(FOLDER, 'features'), join(FOLDER, 'backup')];
  const bucket = await open(dir, { ...STORED, vbuckets: 1, collections: ['cache'] });
  const docs = bucket.defaultCollection();
  await bucket.collections().createCollection('brief', '_default', { maxExpiry: 3600 });
  await docs.createIndex('tags', { on: 'tags[]' });
  const transcoder = new StructuredTranscoder();
  await docs.insert('typed', TYPED, { transcoder });
  await docs.insert('typed list', [TYPED], { transcoder });
  const entries = await writeEntries(bucket.collection('cache'));
  for (const item of ['first', 'second']) await docs.queue('queue').push(item);
  await docs.binary().increment('counter', 1, { initial: 41 });
  for (const key of ['replaced', 'removed', 'removed last']) await docs.insert(key, 'old');
  await docs.insert('expired', 1, { expiry: 1 });
  await bucket.backup(backup);

  // Every kind of value in an index entry, in the index's order.
  const tags = [null, false, true, -1.5, 0, 2, '', '\0\u0001', 'é'];
  const backedUp = { replaced: 'new', tagged: { tags }, large: noise(1600).toString('base64') };
  await bucket.transaction(async (tx) => {
    for (const [key, value] of Object.entries(backedUp))
      await tx.collection(docs).upsert(key, value);
    await tx.collection(docs).remove('removed');
  });
  await setTimeout(2100);
  await docs.get('expired', { throwIfMissing: false });
  await bucket.compact();
  await bucket.backup(backup, { incremental: true });

  const last = { replaced: 'newest', added: { by: 'transaction' } };
  await bucket.transaction(async (tx) => {
    for (const [key, value] of Object.entries(last)) await tx.collection(docs).upsert(key, value);
    await tx.collection(docs).remove('removed last');
  });
  await bucket.close();
  assertKinds(dir, [3]);
  execFileSync(process.execPath, [BIN, 'export', dir, join(FOLDER, 'features.jsonl')]);
  const gone = { expired: null, removed: null };
  return {
    entries,
    tags,
    backup: { ...backedUp, ...gone, 'removed last': 'old', added: null },
    store: { ...backedUp, ...gone, 'removed last': null, ...last },
  };
}

/** An active copy that was killed with two prepares open, after another had been aborted. */
async function preparedStore() {
  const dir = join(FOLDER, 'prepared');
  await inGroup(2, { purgeInterval: STORED.purgeInterval }, async (group, active, replica) => {
    const { docs } = group;
    for (const key of ['aborted', 'replaced', 'removed']) await docs.insert(key, 'old', DURABLE);
    replica.inbox.shut();
    await assert.rejects(docs.replace('aborted', 'new', { ...DURABLE, timeout: 100 }));
    const writes = Promise.all([
      docs.replace('replaced', 'new', DURABLE),
      docs.remove('removed', DURABLE),
    ]);
    assert.ok(await group.holdsUp(writes));
    cpSync(active.dir, dir, { recursive: true });
    replica.inbox.open();
    await writes;
  });
  assertKinds(dir, [5, 6, 7]);
  return { aborted: 'old', replaced: 'new', removed: null };
}

mkdirSync(join(FOLDER, '..'), { recursive: true });
mkdirSync(FOLDER);
const expected = {
  closed: await closedStore(),
  crashed: await crashedStore(),
  features: await featuresStore(),
  prepared: await preparedStore(),
};
writeFileSync(join(FOLDER, 'expected.json'), `${JSON.stringify(expected)}\n`);
