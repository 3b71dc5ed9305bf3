// Writes test/fixtures/format-N for the present format version. It refuses to replace one: what a
// release has stored must open in every later one. Run it once, when the version rises.
import { execFileSync } from 'node:child_process';
import assert from 'node:assert/strict';
import { cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { DurabilityLevel, MutateInSpec, open } from 'settledb';
import { FORMAT_VERSION } from '../../dist/format/file-header.js';
import { decodeManifest } from '../../dist/format/manifest.js';
import { BIN } from './cli.js';
import { noise, range, storePath } from './store.js';

const FOLDER = fileURLToPath(new URL(`../fixtures/format-${FORMAT_VERSION}`, import.meta.url));
const EXPIRY_TIME = 4_000_000_000;
const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority };
const STORED = { purgeInterval: 2 ** 31 - 1, collections: ['shop.orders', 'shop.dropped'] };
const INDEX = { on: ['n', 'status'], unique: true };
/** With so short a log, a few documents are enough for a codebook. */
const SHORT_LOG = { maxLogBytes: 256 * 1024 };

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

mkdirSync(join(FOLDER, '..'), { recursive: true });
mkdirSync(FOLDER);
const expected = { closed: await closedStore(), crashed: await crashedStore() };
writeFileSync(join(FOLDER, 'expected.json'), `${JSON.stringify(expected)}\n`);
