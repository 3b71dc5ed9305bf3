// What a user sees of a failed sync and of a full disk.
import { DiskFullError, DurabilityLevel, SyncFailedError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { FileSystem } from '../../dist/test/harness/machine/file-system.js';
import {
  cutPower,
  onMachine,
  pass,
  Random,
  STORE_FOLDER,
  syncedPart,
} from '../support/simulated.js';
import { checkpoint, range, rejects } from '../support/store.js';

const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority };
const SMALL = { vbuckets: 2, cacheBytes: 0 };
const LONGEST_RETRY_MS = 31_000;

async function openWatched(machine, options) {
  const errors = [];
  const onError = (error) => errors.push(error);
  const bucket = await machine.open({ ...SMALL, onError, ...options });
  return { bucket, docs: bucket.defaultCollection(), errors };
}

/** Fails the next call of this kind on a matching path, and only that one. */
function failOnce(disk, kind, path, code) {
  disk.fault = (call) => {
    if (call.kind !== kind || !path.test(call.path)) return undefined;
    disk.heal();
    return code;
  };
}

function fill(disk) {
  disk.capacityBytes = disk.files.usedBytes;
}

async function assertHolds(image, expected) {
  await onMachine(async (machine) => {
    const { bucket, docs, errors } = await openWatched(machine);
    for (const [key, value] of Object.entries(expected)) {
      assert.is((await docs.get(key, { throwIfMissing: false }))?.content, value, key);
    }
    await docs.upsert('new', 1, DURABLE);
    assert.equal(errors, []);
    await bucket.close();
  }, image);
}

const FAILED_SYNCS = [
  { name: 'the log', kind: 'sync', path: /\.log$/, code: 'EIO' },
  { name: 'the log for lack of room', kind: 'sync', path: /\.log$/, code: 'ENOSPC' },
  { name: 'a new log', kind: 'sync', path: /02\.log$/, code: 'EIO' },
  { name: 'a segment', kind: 'sync', path: /\.seg$/, code: 'EIO' },
  { name: 'the manifest', kind: 'sync', path: /manifest/, code: 'EIO' },
  { name: "the store's folder", kind: 'syncDirectory', path: /store$/, code: 'EIO' },
  { name: "the segments' folder", kind: 'syncDirectory', path: /segments$/, code: 'EIO' },
];

for (const { name, kind, path, code } of FAILED_SYNCS) {
  test(`a failed sync of ${name} stops writes, though the next would succeed`, async () => {
    const image = await onMachine(async (machine) => {
      const { bucket, docs, errors } = await openWatched(machine);
      await docs.upsert('safe', 1, DURABLE);
      failOnce(machine.disk, kind, path, code);
      const work = docs.upsert('doubtful', 2, DURABLE).then(() => checkpoint(bucket));
      const error = await rejects(work, SyncFailedError, 'SYNC_FAILED', code);
      assert.is(error.cause.code, code);

      machine.disk.beforeChange = (call) => assert.unreachable(`${call.kind} after the failure`);
      await pass(machine, LONGEST_RETRY_MS);
      for (const refused of [
        () => docs.upsert('late', 3),
        () => docs.remove('safe'),
        () => bucket.batch().upsert(docs, 'late', 3).commit(),
        () => bucket.collections().createScope('late'),
      ]) {
        await rejects(refused(), SyncFailedError, 'SYNC_FAILED', 'until the store is reopened');
      }
      assert.is((await docs.get('safe')).content, 1);
      assert.equal(bucket.stats().health, { state: 'failed', error });
      assert.equal(errors, [error]);
      machine.disk.beforeChange = undefined;
      await Promise.allSettled([bucket.close()]);
      await machine.checkAtRest();
    });
    await assertHolds(image, { safe: 1, late: undefined });
    await assertHolds(syncedPart(image), { safe: 1, late: undefined });
  });
}

test('a failed sync that nobody waits for is told to onError, persisted() and close()', () =>
  onMachine(async (machine) => {
    const { bucket, docs, errors } = await openWatched(machine);
    await docs.upsert('unsynced', 1);
    failOnce(machine.disk, 'sync', /\.log$/, 'EIO');
    await pass(machine, 1000);
    assert.equal(
      errors.map(({ code }) => code),
      ['SYNC_FAILED'],
    );
    await rejects(bucket.persisted(), SyncFailedError, 'SYNC_FAILED', 'EIO');
    await rejects(bucket.close(), SyncFailedError, 'SYNC_FAILED', 'EIO');
    await machine.checkAtRest();
  }));

test('what a reopen finds in the cache after a failed sync survives a power cut', async () => {
  const image = await onMachine(async (machine) => {
    const { bucket, docs } = await openWatched(machine);
    await docs.upsert('first', 1, DURABLE);
    failOnce(machine.disk, 'sync', /\.log$/, 'EIO');
    const value = new Random(1).bytes(30_000);
    await rejects(docs.upsert('cached', value, DURABLE), SyncFailedError, 'SYNC_FAILED', 'EIO');
    assert.not.ok((await docs.exists('cached')).exists);
    await Promise.allSettled([bucket.close()]);
    const again = await openWatched(machine);
    assert.equal((await again.docs.get('cached')).content, value);
  });
  await onMachine(async (machine) => {
    const { docs } = await openWatched(machine);
    assert.equal((await docs.get('cached')).content, new Random(1).bytes(30_000));
  }, syncedPart(image));
});

test('a full disk refuses writes, serves reads, and takes writes once there is room', async () => {
  const image = await onMachine(async (machine) => {
    const { bucket, docs, errors } = await openWatched(machine);
    await docs.upsert('kept', 1, DURABLE);
    fill(machine.disk);
    for (const refused of [
      () => docs.upsert('kept', 2),
      () => docs.insert('refused', 2, DURABLE),
      () => bucket.batch().remove(docs, 'kept').insert(docs, 'refused', 2).commit(),
    ]) {
      await rejects(refused(), DiskFullError, 'DISK_FULL', 'ENOSPC');
    }
    assert.is((await docs.get('kept')).content, 1);
    assert.is(bucket.stats().health.state, 'disk-full');
    assert.equal(
      errors.map(({ code }) => code),
      ['DISK_FULL'],
    );

    machine.disk.heal();
    await docs.upsert('later', 3, DURABLE);
    assert.equal(bucket.stats().health, { state: 'ok' });
  });
  await assertHolds(cutPower(image, new Random(1)), { kept: 1, refused: undefined, later: 3 });
});

for (const ending of ['a clean close', 'a crash']) {
  test(`after ${ending}, a store opens and reads on a full disk`, async () => {
    const before = await onMachine(async (machine) => {
      const { bucket, docs } = await openWatched(machine, { collections: ['orders'] });
      await docs.upsert('checkpointed', 1);
      await checkpoint(bucket);
      await docs.upsert('logged', 2);
      if (ending === 'a clean close') await bucket.close();
    });
    const after = await onMachine(async (machine) => {
      machine.disk.fault = ({ kind }) =>
        ['create', 'write'].includes(kind) ? 'ENOSPC' : undefined;
      const { docs } = await openWatched(machine, { collections: ['orders'] });
      assert.is((await docs.get('checkpointed')).content, 1);
      assert.is((await docs.get('logged')).content, 2);
      await rejects(docs.upsert('refused', 3), DiskFullError, 'DISK_FULL', 'ENOSPC');
      machine.disk.heal();
      await docs.upsert('later', 4, DURABLE);
    }, before);
    await assertHolds(syncedPart(after), {
      checkpointed: 1,
      logged: 2,
      refused: undefined,
      later: 4,
    });
  });
}

test('checkpoints that find no room pile up no files, and end by themselves', () =>
  onMachine(async (machine) => {
    const { disk } = machine;
    const { bucket, docs } = await openWatched(machine, { maxLogBytes: 8192 });
    disk.fault = ({ kind, path }) =>
      kind === 'write' && path.endsWith('.seg') ? 'ENOSPC' : undefined;
    let written = 0;
    const writeOn = async () => {
      while (written < 1000) await docs.upsert(`key${written}`, written).then(() => written++);
    };
    await rejects(writeOn(), DiskFullError, 'DISK_FULL', 'ENOSPC');
    await pass(machine, LONGEST_RETRY_MS);
    const files = () => [STORE_FOLDER, `${STORE_FOLDER}/segments`].map((path) => disk.list(path));
    const before = files();
    await pass(machine, 10 * LONGEST_RETRY_MS);
    assert.equal(files(), before);
    assert.is(bucket.stats().health.state, 'disk-full');

    disk.heal();
    await pass(machine, LONGEST_RETRY_MS);
    assert.equal(bucket.stats().health, { state: 'ok' });
    assert.ok(bucket.stats().log.checkpoints > 0);
    for (const index of range(written)) assert.is((await docs.get(`key${index}`)).content, index);
    await docs.upsert('later', 1, DURABLE);
  }));

/** What a kill would leave at each call of an `open`. */
async function killedAtEachCall(image) {
  const images = [];
  await onMachine((machine) => {
    machine.disk.beforeChange = () => images.push(machine.image());
    return machine.open(SMALL);
  }, image);
  assert.ok(images.length > 1);
  return images;
}

test('a store whose creation was killed at any call has a durable path when it is made again', async () => {
  for (const killed of await killedAtEachCall()) {
    const image = await onMachine(async (machine) => {
      await (await openWatched(machine)).docs.upsert('durable', 1, DURABLE);
    }, killed);
    await assertHolds(syncedPart(image), { durable: 1 });
  }
});

test('a creation that is cut short twice is not taken for damage', async () => {
  const isBetweenRenames = (image) => {
    const files = new FileSystem(image);
    return (
      files.exists('/data') &&
      files.exists(STORE_FOLDER) &&
      files.exists(`${STORE_FOLDER}/manifest-a`)
    );
  };
  const oneCopy = (await killedAtEachCall()).find(isBetweenRenames);
  assert.not.ok(new FileSystem(oneCopy).exists(`${STORE_FOLDER}/manifest-b`));
  for (const image of await killedAtEachCall(oneCopy)) await assertHolds(image, {});
});

test.run();
