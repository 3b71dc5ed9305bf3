// What the engine does with damaged files. damage-soak.js runs many more of the same trials.
import { appendFileSync, cpSync, readFileSync, rmSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { CorruptionError, open, StorageError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { openOn } from '../../dist/engine/api/open.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import {
  copyOf,
  diskWithBadBlock,
  EXISTING,
  flipByte,
  layoutOf,
  smallStore,
  verify,
} from '../support/damage.js';
import { damageSubjects } from '../support/damage-subjects.js';
import { runTrials } from '../support/damage-trial.js';
import { IS_LONG } from '../support/run-length.js';
import { checkpoint, folderContents, inStore, rejects } from '../support/store.js';

const TRIALS = { single: IS_LONG ? 33 : 14, sector: 4, several: 4 };

const outcomes = new Set();

for (const [plan, count] of Object.entries(TRIALS)) {
  test(`${count} stores with ${plan} damage give the right answer or a CorruptionError`, async () => {
    for (const outcome of Object.values(await runTrials(plan, count)).flatMap(Object.keys))
      outcomes.add(outcome);
    // A few trials may well end alike, so those of the plans before count too.
    assert.ok(outcomes.size > 1, `every trial ended as ${[...outcomes]}`);
  });
}

async function failsAt(promise, file, offset, reason) {
  const error = await rejects(promise, CorruptionError, 'CORRUPTION', reason);
  assert.equal([error.file, error.offset], [file, offset]);
}

const contentOf = async (docs, key) => (await docs.get(key)).content;

test('a torn tail is cut, and reported once', async () => {
  const { dir, logs } = await smallStore(async (bucket, docs) => {
    await docs.upsert('kept', 1);
    await bucket.persisted();
    await docs.upsert('torn', 2);
  }, 'crash');
  const log = join(dir, logs.at(-1));
  const { offset, end } = layoutOf(dir).frames.at(-1);
  truncateSync(log, end - 3);
  for (const tornBytes of [end - 3 - offset, 0]) {
    const check = async (bucket, docs) => {
      const { recovery } = bucket.stats();
      assert.equal([recovery.tornBytes, recovery.damage], [tornBytes, []]);
      assert.is(await contentOf(docs, 'kept'), 1);
      assert.is((await docs.exists('torn')).exists, false);
    };
    await inStore(dir, check, EXISTING);
  }
});

test('the same cut in a closed store is damage, and the folder is left as it was', async () => {
  const { dir, frames } = await smallStore((_, docs) => docs.upsert('a', 1));
  const { name, offset, end } = frames.at(-1);
  truncateSync(join(dir, name), end - 3);
  const before = folderContents(dir);
  await failsAt(open(dir, EXISTING), join(dir, name), offset, 'cannot be read');
  assert.equal({ ...folderContents(dir), 'settledb.lock': '' }, { ...before, 'settledb.lock': '' });
});

test('bytes after the end of a closed store do not count', async () => {
  const { dir, logs } = await smallStore((_, docs) => docs.upsert('a', 1));
  appendFileSync(join(dir, logs[0]), 'left by somebody');
  assert.is(await inStore(dir, (_, docs) => contentOf(docs, 'a'), EXISTING), 1);
});

for (const place of ['log', 'segment']) {
  test(`a damaged value in a ${place} fails its key alone, until it is replaced`, async () => {
    const { dir, lastOf } = await smallStore(async (bucket, docs) => {
      for (const key of ['a', 'b', 'a']) await docs.upsert(key, `value of ${key}`);
      if (place === 'segment') await checkpoint(bucket);
    });
    const { name, offset, valueAt } = lastOf('a');
    flipByte(join(dir, name), valueAt);
    const heard = [];
    const check = async (bucket, docs) => {
      await failsAt(docs.get('a'), join(dir, name), offset, 'bad value checksum');
      assert.is(await contentOf(docs, 'b'), 'value of b');
      assert.equal(
        heard.map((error) => error.offset),
        [offset],
      );
      assert.equal(bucket.stats().recovery.damage, place === 'log' ? heard : []);
      await docs.upsert('a', 'new');
      assert.is(await contentOf(docs, 'a'), 'new');
    };
    await inStore(dir, check, { ...EXISTING, onError: (error) => heard.push(error) });
  });
}

test('a bad start to a log between two others is mended', async () => {
  const subject = (await damageSubjects()).find(({ name }) => name === 'crashed four times');
  const dir = copyOf(subject.dir);
  const { name, offset } = subject.frames.find((frame) => frame.name === subject.logs[1]);
  flipByte(join(dir, name), offset);
  const { damage } = await inStore(dir, (bucket) => bucket.stats().recovery, EXISTING);
  const found = damage.map((error) => [error.file, error.offset, error.reason]);
  assert.equal(found, [[join(dir, name), offset, 'bad frame header']]);
});

test('a missing index and a damaged manifest copy are written again', async () => {
  const { dir } = await smallStore(async (bucket, docs) => {
    await docs.upsert('a', 1);
    await checkpoint(bucket);
  });
  const index = join(dir, 'segments', '0000-1.idx');
  const bytes = readFileSync(index);
  rmSync(index);
  flipByte(join(dir, 'manifest-b'), 50);
  const readUntilRebuilt = async (_, docs) => {
    while (statSync(index, { throwIfNoEntry: false })?.size !== bytes.length) {
      assert.is(await contentOf(docs, 'a'), 1);
      assert.ok(Date.now() < deadline, 'the index was not rebuilt');
    }
  };
  const deadline = Date.now() + 60_000;
  await inStore(dir, readUntilRebuilt, EXISTING);
  assert.equal(readFileSync(index), bytes);
  const { damage, note } = await verify(dir);
  assert.equal([...damage, ...note], []);
});

test('a bad sector in an index or in one manifest copy is passed over', async () => {
  const { dir } = await smallStore(async (bucket, docs) => {
    await docs.upsert('a', 1);
    await checkpoint(bucket);
  });
  const openWithout = (name) =>
    openOn({ ...nodeRuntime(), disk: diskWithBadBlock(name, 0) }, dir, EXISTING);
  const bucket = await openWithout(/(manifest-a|\.idx)$/);
  assert.is(await contentOf(bucket.defaultCollection(), 'a'), 1);
  await bucket.close();
  await rejects(openWithout(/manifest-.$/), StorageError, 'STORAGE', 'EIO');
});

test("another store's segment is not taken for this one's", async () => {
  const fill = (value) => async (bucket, docs) => {
    await docs.upsert('a', value);
    await checkpoint(bucket);
  };
  const [{ dir }, other] = [await smallStore(fill('own')), await smallStore(fill('not'))];
  cpSync(join(other.dir, 'segments'), join(dir, 'segments'), { recursive: true });
  const segment = join(dir, 'segments', '0000-1.seg');
  await inStore(dir, (_, docs) => failsAt(docs.get('a'), segment, 0, 'bad file header'), EXISTING);
  assert.match((await verify(dir)).damage[0].reason, 'another file has its name');
});

test.run();
