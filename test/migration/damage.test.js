// Damage in a store of format 1 is carried over as damage, or stops the migration. Salvage reads it either way.
import { readFileSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import { CorruptionError, open, RangeScan } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { editFile, flipByte, salvage, verify } from '../support/damage.js';
import {
  ALONE,
  assertDocument,
  collectionAt,
  dataFilesIn,
  EXPECTED,
  oldStore,
} from '../support/format-1.js';
import { Random } from '../support/simulated.js';
import { folderContents, inStore, rejects } from '../support/store.js';

const HEADER_BYTES = 60;
const LOG = '00000002.log';
const { documents } = EXPECTED.closed;
const nameOf = ({ path, key }) => `${path}/${key}`;
const withoutLock = (dir) => ({ ...folderContents(dir), 'settledb.lock': '' });

/** Where the last record of a key starts. */
function placeOf(dir, key) {
  const files = dataFilesIn(dir).filter((name) => /\.(?:log|seg)$/.test(name));
  const path = files
    .map((name) => join(dir, name))
    .find((each) => readFileSync(each).includes(key));
  return { path, offset: readFileSync(path).lastIndexOf(key) - HEADER_BYTES };
}

/** The keys whose reads fail as damaged. Every other document must be right. */
async function unreadableIn(bucket) {
  const keys = [];
  for (const document of documents) {
    await assertDocument(bucket, document).catch((error) => {
      if (!(error instanceof CorruptionError)) throw error;
      keys.push(document.key);
    });
  }
  return keys;
}

for (const [name, key, at] of [
  ['a value in a segment', 'old:bytes', 100],
  ['a value in the log', 'new:bytes', 100],
  ['a header that the index has', 'old:bytes', 20],
]) {
  test(`damage to ${name} costs its key, until that is written again`, async () => {
    const dir = oldStore('closed');
    const { path, offset } = placeOf(dir, key);
    flipByte(path, offset + at);
    const lost = [`_default._default/${key}`];
    assert.equal((await verify(dir)).lost, lost);
    const check = async (bucket) => {
      const [found] = bucket.stats().recovery.damage;
      assert.equal([found.file, found.offset], [path, offset]);
      assert.equal(await unreadableIn(bucket), [key]);
    };
    await inStore(dir, check, ALONE);
    assert.equal((await verify(dir)).lost, lost);
    const mend = async (bucket, docs) => {
      await docs.upsert(key, 'mended');
      await bucket.compact();
    };
    await inStore(dir, mend, ALONE);
    assert.equal((await verify(dir)).damage, []);
  });
}

for (const [name, key] of [
  ['the log', 'new:bytes'],
  ['a segment without its index', 'old:bytes'],
]) {
  test(`a damaged header in ${name} costs its vBucket, which salvage gets back`, async () => {
    const dir = oldStore('closed');
    const { path, offset } = placeOf(dir, key);
    flipByte(path, offset + 20);
    if (path.endsWith('.seg')) rmSync(path.replace(/seg$/, 'idx'));
    const check = async (bucket, docs) => {
      const keys = await unreadableIn(bucket);
      assert.ok(keys.includes(key) && keys.length < documents.length / 2, keys.join());
      await rejects(docs.scan(new RangeScan()), CorruptionError, 'CORRUPTION', 'bad record header');
    };
    await inStore(dir, check, ALONE);
    const { totals, documents: copied } = await salvage(dir);
    assert.not(totals.isComplete);
    const missing = documents.filter((each) => each.key !== key && !copied.has(nameOf(each)));
    assert.equal(missing, []);
  });
}

test('a tombstone whose header is damaged still removes its document', async () => {
  const dir = oldStore('closed');
  const { path, offset } = placeOf(dir, 'old:2');
  flipByte(path, offset + 20);
  const check = async (bucket) => {
    assert.equal(await unreadableIn(bucket), []);
    assert.not((await collectionAt(bucket, 'shop.orders').exists('old:2')).exists);
  };
  await inStore(dir, check, ALONE);
});

const SEGMENT = join('segments', '0001-2.seg');
for (const [name, harm, reason] of [
  ['a missing log', (dir) => rmSync(join(dir, LOG)), 'the file is missing'],
  [
    'frames that are gone',
    (dir) => editFile(join(dir, LOG), (bytes) => bytes.fill(0, 512, 1024)),
    'cannot be read',
  ],
  ['a missing segment', (dir) => rmSync(join(dir, SEGMENT)), 'the file is missing'],
  [
    'a segment that is cut short',
    (dir) => truncateSync(join(dir, SEGMENT), 200),
    'the file is cut short',
  ],
]) {
  test(`a store with ${name} is left as it is, and can be salvaged`, async () => {
    const dir = oldStore('closed');
    harm(dir);
    const before = withoutLock(dir);
    const { message } = await rejects(open(dir, ALONE), CorruptionError, 'CORRUPTION', reason);
    assert.match(message, /was not migrated or changed.*settledb salvage/);
    const { totals, lost, documents: copied } = await salvage(dir);
    assert.equal(withoutLock(dir), before);
    assert.ok(totals.damage > 0 && copied.size >= documents.length / 2);
    const unlisted = documents
      .map(nameOf)
      .filter((each) => !copied.has(each) && !lost.includes(each));
    assert.ok(unlisted.length === 0 || !totals.isComplete, unlisted.join());
  });
}

test("a segment that is another file, however plausible its records, is not taken for the store's", async () => {
  const dir = oldStore('closed');
  editFile(join(dir, SEGMENT), (bytes) => {
    bytes[20] ^= 1;
    bytes.writeUInt32LE(crc32(bytes.subarray(0, 28)), 28);
  });
  await rejects(open(dir, ALONE), CorruptionError, 'CORRUPTION', 'another file is in its place');
});

test('a store with no manifest is salvaged from its files', async () => {
  const dir = oldStore('closed');
  for (const name of ['manifest-a', 'manifest-b']) rmSync(join(dir, name));
  const keys = [...(await salvage(dir)).documents.keys()].map((name) => name.split('/')[1]);
  assert.equal(keys.sort(), documents.map(({ key }) => key).sort());
});

test('a block that the disk cannot read costs a verification only its records', async () => {
  const dir = oldStore('closed');
  let bad;
  const disk = {
    ...nodeDisk,
    open(path, mode) {
      const fd = nodeDisk.open(path, mode);
      if (path.endsWith(SEGMENT)) bad = fd;
      else if (fd === bad) bad = undefined;
      return fd;
    },
    read(fd, ...rest) {
      if (fd !== bad) return nodeDisk.read(fd, ...rest);
      throw Object.assign(new Error('EIO'), { code: 'EIO', syscall: 'read' });
    },
  };
  const { damage, lost, totals } = await verify(dir, disk);
  assert.is(damage[0].reason, 'the disk cannot read this block');
  assert.ok(lost.length > 0);
  assert.is(totals.documents + lost.length, documents.length);
});

test('no damage gives a wrong answer', async () => {
  const random = new Random(1);
  const outcomes = new Set();
  for (let trial = 0; trial < 25; trial++) {
    const dir = oldStore('closed');
    editFile(join(dir, random.pick(dataFilesIn(dir))), (bytes) => {
      const at = random.integer(0, bytes.length - 1);
      if (random.chance(0.5)) bytes[at] ^= random.integer(1, 255);
      else bytes.fill(0, at, Math.min(bytes.length, at + 512));
    });
    const outcome = await inStore(dir, unreadableIn, ALONE).then(
      (keys) => (keys.length === 0 ? 'whole' : 'confined'),
      (error) => (error instanceof CorruptionError ? 'refused' : Promise.reject(error)),
    );
    outcomes.add(outcome);
  }
  assert.equal([...outcomes].sort(), ['confined', 'refused', 'whole']);
});

test.run();
