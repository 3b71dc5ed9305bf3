import {
  copyFileSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { UnambiguousTimeoutError } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { verify } from '../support/damage.js';
import { eventually, isPending, whileSyncsStall } from '../support/stall.js';
import {
  checkpoint,
  inNewStore,
  inStore,
  noise,
  range,
  rejects,
  storePath,
} from '../support/store.js';

const test = suite('checkpoints');

const KIB = 1024;
const SMALL_LOG = { vbuckets: 4, maxLogBytes: 64 * KIB, cacheBytes: 0 };
const valueOf = (n) => `${n}`.padEnd(200, '.');
const filesIn = (dir, extension) =>
  readdirSync(dir, { recursive: true })
    .filter((name) => name.endsWith(extension))
    .map((name) => join(dir, name))
    .sort();

test('close leaves a short log for the next open to replay', async () => {
  const dir = storePath();
  for (const n of range(3)) await inStore(dir, (_, docs) => docs.upsert(`${n}`, n));
  assert.equal(filesIn(dir, '.seg'), []);
  const found = await inStore(dir, (bucket) => bucket.stats().recovery);
  const expected = { closedCleanly: true, replayedRecords: 3, tornBytes: 0, damage: [] };
  assert.equal(found, { ...found, ...expected });
});

test('close checkpoints a long log, so that the next open replays nothing', async () => {
  const dir = storePath();
  const fill = (_, docs) => Promise.all(range(9000).map((n) => docs.upsert(`${n}`, n)));
  await inStore(dir, fill, { vbuckets: 4 });
  const { documents, recovery } = await inStore(dir, (bucket) => bucket.stats());
  assert.equal([documents, recovery.replayedRecords, recovery.closedCleanly], [9000, 0, true]);
});

test('a log that fills is checkpointed and removed, and reads stay right all the while', async () => {
  const dir = storePath();
  const [writers, steps] = [16, 150];
  const write = async (bucket, docs) => {
    const run = async (writer) => {
      for (const step of range(steps)) {
        await docs.insert(`${writer}:${step}`, valueOf(step), { durabilityLevel: writer % 4 });
        for (const earlier of [step, step >> 1]) {
          assert.is((await docs.get(`${writer}:${earlier}`)).content, valueOf(earlier));
        }
      }
    };
    await Promise.all(range(writers).map(run));
    const { log, health } = bucket.stats();
    assert.ok(log.checkpoints >= 5, `${log.checkpoints} checkpoints`);
    assert.is(health.state, 'ok');
  };
  await inStore(dir, write, SMALL_LOG);
  const logBytes = filesIn(dir, '.log').reduce((sum, file) => sum + statSync(file).size, 0);
  assert.ok(logBytes <= 1.5 * SMALL_LOG.maxLogBytes, `${logBytes} bytes of log`);
  await inStore(dir, async (bucket, docs) => {
    assert.is(bucket.stats().documents, writers * steps);
    for (const n of range(writers * steps)) {
      const step = n % steps;
      assert.is((await docs.get(`${Math.floor(n / steps)}:${step}`)).content, valueOf(step));
    }
  });
});

test('while the log is full, writers wait in order or time out, and readers go on', () =>
  inNewStore(async (bucket, docs) => {
    await docs.upsert('a', 'first');
    const writes = await whileSyncsStall(async () => {
      const writes = range(1500).map((n) => docs.upsert(n % 10 ? `${n}` : 'shared', valueOf(n)));
      await rejects(
        docs.upsert('a', 'impatient', { timeout: 30 }),
        UnambiguousTimeoutError,
        'UNAMBIGUOUS_TIMEOUT',
        'nothing was written',
      );
      assert.ok(await isPending(writes.at(-1)));
      assert.ok(bucket.stats().log.sizeBytes <= SMALL_LOG.maxLogBytes);
      assert.is((await docs.get('a')).content, 'first');
      return writes;
    });
    const shared = (await Promise.all(writes)).filter((_, n) => n % 10 === 0);
    assert.equal(
      shared.map(({ rev }) => rev),
      range(150).map((n) => n + 1),
    );
    assert.is((await docs.get('a')).content, 'first');
    assert.is(bucket.stats().documents, 1352);
  }, SMALL_LOG));

test('a store reopened with a limit below the size of its log takes writes', async () => {
  const dir = storePath();
  const fill = (_, docs) => Promise.all(range(2000).map((n) => docs.upsert(`${n}`, valueOf(n))));
  await inStore(dir, fill, { vbuckets: 4 });
  const writeMore = async (bucket, docs) => {
    await docs.upsert('more', 1);
    assert.ok(bucket.stats().log.sizeBytes < SMALL_LOG.maxLogBytes);
    assert.is((await docs.get('1999')).content, valueOf(1999));
  };
  await inStore(dir, writeMore, SMALL_LOG);
});

test('key lookups load one at a time, on demand, even while checkpoints move their records', async () => {
  const dir = storePath();
  const options = { ...SMALL_LOG, vbuckets: 32 };
  const keys = range(600);
  const fill = (_, docs) => Promise.all(keys.map((n) => docs.upsert(`${n}`, valueOf(n))));
  await inStore(dir, fill, options);
  const readDuringCheckpoints = async (bucket, docs) => {
    assert.is(bucket.stats().keyTables.loaded, 0);
    await docs.get('0');
    assert.is(bucket.stats().keyTables.loaded, 1);
    for (const n of keys) {
      if (n < 40) await docs.upsert('filler', noise(8 * KIB));
      assert.is((await docs.get(`${n}`)).content, valueOf(n));
    }
    assert.ok(bucket.stats().log.checkpoints > 0);
  };
  await inStore(dir, readDuringCheckpoints, options);
});

test('keys that come and go do not grow the key lookup', () =>
  inNewStore(
    async (bucket, docs) => {
      const sizes = [];
      for (const round of range(6)) {
        const keys = range(1000).map((n) => `${round}:${`${n}`.padStart(4)}`);
        await Promise.all(keys.map((key) => docs.insert(key, round)));
        await Promise.all(keys.map((key) => docs.remove(key)));
        await checkpoint(bucket);
        sizes.push(bucket.stats().keyTables.memoryBytes);
      }
      assert.equal(sizes, Array(6).fill(sizes[0]));
    },
    { vbuckets: 1 },
  ));

function flipLastByte(file) {
  const bytes = readFileSync(file);
  bytes[bytes.length - 1] ^= 1;
  writeFileSync(file, bytes);
}

const indexMishaps = {
  missing: (file) => rmSync(file),
  empty: (file) => truncateSync(file, 0),
  'cut short': (file) => truncateSync(file, statSync(file).size - 5),
  damaged: flipLastByte,
  "another vBucket's": (file, other) => copyFileSync(other, file),
};

for (const [name, mishap] of Object.entries(indexMishaps)) {
  test(`an index that is ${name} changes no answer, and is rebuilt`, async () => {
    const dir = storePath();
    const keys = range(200).map(String);
    const readAll = (_, docs) =>
      Promise.all(keys.map((key) => docs.get(key).catch((error) => error.code)));
    const fill = async (bucket, docs) => {
      await Promise.all(keys.map((key) => docs.insert(key, 'old')));
      await Promise.all(keys.slice(50).map((key) => docs.replace(key, key)));
      await Promise.all(keys.slice(150).map((key) => docs.remove(key)));
      await checkpoint(bucket);
      return readAll(bucket, docs);
    };
    const expected = await inStore(dir, fill, { vbuckets: 2 });
    const [file, other] = filesIn(dir, '.idx');
    const { length } = readFileSync(file);
    const contentOf = (path) => (existsSync(path) ? readFileSync(path) : Buffer.alloc(0));
    mishap(file, other);
    const harmed = contentOf(file);
    await inStore(dir, async (bucket, docs) => {
      assert.equal(await readAll(bucket, docs), expected);
      const isRebuilt = () => {
        const bytes = contentOf(file);
        return bytes.length === length && !bytes.equals(harmed);
      };
      await eventually(isRebuilt, 'the index is rebuilt');
      await docs.upsert('extra', 1);
      await checkpoint(bucket);
    });
    assert.equal((await verify(dir)).damage, []);
    assert.equal(await inStore(dir, readAll), expected);
  });
}

test('stores that share the worker keep their own records', async () => {
  const dirs = range(3).map(storePath);
  const keys = range(600).map(String);
  const fill = (dir) =>
    inStore(dir, (_, docs) => Promise.all(keys.map((key) => docs.insert(key, dir))), SMALL_LOG);
  await Promise.all(dirs.map(fill));
  for (const dir of dirs) {
    assert.ok(filesIn(dir, '.seg').length > 0);
    const found = await inStore(dir, (_, docs) => Promise.all(keys.map((key) => docs.get(key))));
    assert.equal(new Set(found.map(({ content }) => content)), new Set([dir]));
  }
});

test.run();
