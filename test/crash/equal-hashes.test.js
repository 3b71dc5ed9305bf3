// Keys with one hash are told apart by their records. Where those cannot be read, none may pass for another.
import { CorruptionError, StorageError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { checkpoint } from '../../dist/engine/api/bulk.js';
import { TWIN_IDS } from '../../dist/test/harness/workload/dice.js';
import { onMachine, STORE_FOLDER } from '../support/simulated.js';
import { rejects } from '../support/store.js';

const OPTIONS = { vbuckets: 1, cacheBytes: 0, compactionThreshold: 1 };
const [A, B, C] = TWIN_IDS;
const REMOVE = undefined;

/** A closed store with these writes in its segment, and the head of the one at `damaged` spoilt. */
function damagedStore(writes, damaged) {
  return onMachine(async (machine) => {
    const bucket = await machine.open(OPTIONS);
    const docs = bucket.defaultCollection();
    for (const [key, value] of writes)
      await (value === REMOVE ? docs.remove(key) : docs.upsert(key, value));
    await checkpoint(bucket);
    await bucket.close();

    const { disk } = machine;
    const name = disk.list(`${STORE_FOLDER}/segments`).find((each) => each.endsWith('.seg'));
    const fd = disk.open(`${STORE_FOLDER}/segments/${name}`, 'write');
    const { bytes } = disk.files.file(disk.files.findFile(disk.pathOf(fd), 'open')).cached;
    let at = 0;
    for (const [key] of writes.slice(0, damaged + 1)) at = bytes.indexOf(key, at + 1);
    disk.write(fd, Buffer.from('?'), 0, 1, at);
  });
}

async function answerFor(docs, key) {
  try {
    return (await docs.get(key, { throwIfMissing: false }))?.content;
  } catch (error) {
    assert.instance(error, CorruptionError);
    return error;
  }
}

test('with any one head damaged, each key gives its last value or an error, also after a compaction', async () => {
  const writes = [
    [A, 1],
    [B, 2],
    [A, 3],
    [C, 4],
    [B, REMOVE],
    [C, 5],
    [B, 6],
    [A, REMOVE],
  ];
  for (let count = 2; count <= writes.length; count++) {
    const history = writes.slice(0, count);
    for (let damaged = 0; damaged < count; damaged++) {
      const check = async (machine) => {
        const bucket = await machine.open(OPTIONS);
        for (const step of [
          () => {},
          () => bucket.compact().catch((error) => assert.instance(error, CorruptionError)),
        ]) {
          await step();
          for (const [key, value] of new Map(history)) {
            const answer = await answerFor(bucket.defaultCollection(), key);
            if (!(answer instanceof Error))
              assert.is(answer, value, `${count} writes, ${damaged} damaged`);
          }
        }
        await bucket.close();
      };
      await onMachine(check, await damagedStore(history, damaged));
    }
  }
});

test('a damaged head costs a key with a hash of its own nothing once that is superseded', async () => {
  const writes = [
    [A, 1],
    [A, 2],
    [A, REMOVE],
    [A, 3],
  ];
  for (const damaged of [0, 1, 2]) {
    await onMachine(
      async (machine) => {
        const bucket = await machine.open(OPTIONS);
        assert.is(await answerFor(bucket.defaultCollection(), A), 3);
        assert.ok((await bucket.compact()).reclaimedBytes > 0);
        await bucket.close();
      },
      await damagedStore(writes, damaged),
    );
  }
});

test('a read that fails while a write is being shown costs its twin nothing', () =>
  onMachine(async (machine) => {
    const bucket = await machine.open(OPTIONS);
    const docs = bucket.defaultCollection();
    await docs.upsert(A, 1);
    machine.disk.beforeChange = ({ path }) => {
      if (path.endsWith('.log'))
        machine.disk.fault = ({ kind }) => (kind === 'read' ? 'EIO' : undefined);
    };
    await docs.upsert(B, 2);
    assert.ok(machine.disk.failures.length > 0);
    machine.disk.beforeChange = undefined;
    machine.disk.heal();
    assert.equal([await answerFor(docs, A), await answerFor(docs, B)], [1, 2]);
    await bucket.close();
  }));

test('a new key is not taken for its twin, whose record cannot be read', () =>
  onMachine(async (machine) => {
    const bucket = await machine.open(OPTIONS);
    const docs = bucket.defaultCollection();
    await docs.upsert(A, 1);
    machine.disk.fault = ({ kind }) => (kind === 'read' ? 'EIO' : undefined);
    await rejects(docs.upsert(B, 2), StorageError, 'STORAGE', /EIO/);
    await docs.upsert(A, 3);
    machine.disk.heal();
    assert.equal([await answerFor(docs, A), await answerFor(docs, B)], [3, undefined]);
    await bucket.close();
  }));

test.run();
