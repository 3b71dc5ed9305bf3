// A migration on the simulated machine, with a crash, a full disk or a failed call at each of its steps.
import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { DiskFullError, StorageError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { decodeFileHeader, FORMAT_VERSION } from '../../dist/format/file-header.js';
import { filesOf } from '../../dist/test/harness/machine/image.js';
import { makeFolder } from '../../dist/wal/folder/folder.js';
import { syncDirectory, writeSyncedFile } from '../../dist/wal/io/disk.js';
import { ALONE, assertDocuments, dataFilesIn, EXPECTED, FIXTURES } from '../support/format-1.js';
import { IS_LONG } from '../support/run-length.js';
import {
  cutPower,
  onMachine,
  overriding,
  Random,
  STORE_FOLDER,
  syncedPart,
} from '../support/simulated.js';
import { rejects } from '../support/store.js';

/** A short run takes one step in this many, and each rename. */
const STRIDE = IS_LONG ? 1 : 5;
const source = join(FIXTURES, 'closed');
const OLD_FILES = new Map(
  dataFilesIn(source).map((name) => [name, readFileSync(join(source, name))]),
);

function imageOf(files) {
  return onMachine(async ({ disk }) => {
    for (const [name, bytes] of files) {
      const path = join(STORE_FOLDER, name);
      await makeFolder(disk, dirname(path));
      await writeSyncedFile(disk, path, bytes);
      await syncDirectory(disk, dirname(path));
    }
  });
}

function filesIn({ nodes }) {
  const files = filesOf(nodes).filter(({ path }) => !path.endsWith('.lock'));
  return new Map(
    files.map(({ path, file }) => [path.slice(STORE_FOLDER.length + 1), file.cached.bytes]),
  );
}

const isOld = (bytes) => decodeFileHeader(bytes)?.version !== FORMAT_VERSION;
const oldManifestsIn = (files) =>
  ['manifest-a', 'manifest-b'].filter((name) => isOld(files.get(name))).length;

/** While a copy of the old manifest is there, so is all that it lists. */
async function assertRepeatable(image) {
  const files = filesIn(image);
  for (const [name, bytes] of oldManifestsIn(files) > 0 ? OLD_FILES : []) {
    if (!name.startsWith('manifest')) assert.ok(files.get(name)?.equals(bytes), name);
  }
  const after = await onMachine(async (machine) => {
    const bucket = await machine.open(ALONE);
    await assertDocuments(bucket, EXPECTED.closed);
    assert.equal(bucket.stats().recovery.damage, []);
    await bucket.close();
    await machine.checkAtRest();
  }, image);
  assert.equal(
    [...filesIn(after)].filter(([, bytes]) => isOld(bytes)).map(([name]) => name),
    [],
  );
}

async function imagesOfEachStep(start) {
  const images = [];
  await onMachine(async (machine) => {
    let step = 0;
    machine.disk.beforeChange = ({ kind }) => {
      if (step++ % STRIDE === 0 || kind === 'rename') images.push(machine.image());
    };
    await (await machine.open(ALONE)).close();
  }, start);
  return images;
}

const START = await imageOf([...OLD_FILES, ['scan/8.mdb', Buffer.from('keys')]]);

test('a kill or a power cut at any step leaves it repeatable', async () => {
  const random = new Random(1);
  const states = new Set();
  for (const image of await imagesOfEachStep(START)) {
    for (const left of [
      image,
      syncedPart(image),
      cutPower(image, random),
      cutPower(image, random),
    ]) {
      states.add(oldManifestsIn(filesIn(left)));
      await assertRepeatable(left);
    }
  }
  assert.equal([...states].sort(), [0, 1, 2]);
});

test('so does a power cut in a second attempt, over what the first has left', async () => {
  const random = new Random(2);
  const lastUnswitched = (await imagesOfEachStep(START)).findLast(
    (image) => oldManifestsIn(filesIn(image)) === 2,
  );
  for (const image of await imagesOfEachStep(lastUnswitched))
    await assertRepeatable(cutPower(image, random));
});

for (const [code, ErrorClass, kinds] of [
  ['ENOSPC', DiskFullError, /create|write|^sync$|makeDirectory|rename/],
  ['EIO', StorageError, /./],
]) {
  test(`${code} at any call is a typed error, and leaves it repeatable`, async () => {
    let refusals = 0;
    for (let step = 0, hasFailed = true; hasFailed; step += STRIDE) {
      const image = await onMachine(async (machine) => {
        const { disk } = machine;
        let calls = 0;
        disk.shortRate = 0;
        disk.fault = ({ kind }) => (kinds.test(kind) && calls++ === step ? code : undefined);
        const outcome = await machine.open(ALONE).catch((error) => error);
        hasFailed = disk.failures.length > 0;
        disk.heal();
        if (outcome instanceof Error) assert.instance(outcome, ErrorClass, outcome.stack);
        else await outcome.close();
        if (outcome instanceof Error) refusals++;
        await machine.checkAtRest();
      }, START);
      await assertRepeatable(image);
    }
    assert.ok(refusals > 20 / STRIDE, `${refusals}`);
  });
}

test('it checks for room first, says how much it needs, and needs no more', async () => {
  const withRoom = (machine, bytes) => {
    const { disk } = machine;
    disk.capacityBytes = disk.files.usedBytes + bytes;
    machine.runtime.disk = overriding(disk, {
      freeBytes: () => disk.capacityBytes - disk.files.usedBytes,
    });
  };
  let needed;
  const refused = await onMachine(async (machine) => {
    withRoom(machine, 1000);
    const options = { ...ALONE, onMigration: () => assert.unreachable() };
    const { message } = await rejects(
      machine.open(options),
      DiskFullError,
      'DISK_FULL',
      'The store is unchanged',
    );
    needed = Number(/needs up to (\d+) bytes/.exec(message)[1]);
  }, START);
  assert.equal(filesIn(refused), filesIn(START));
  const migrated = await onMachine(async (machine) => {
    withRoom(machine, needed + 100);
    await (await machine.open(ALONE)).close();
  }, refused);
  assert.is(oldManifestsIn(filesIn(migrated)), 0);
});

test('a disk that fills up on the way is given its room back', async () => {
  let refusals = 0;
  for (let room = 100, isFull = true; isFull; room += 300 * STRIDE) {
    const image = await onMachine(async (machine) => {
      machine.disk.capacityBytes = machine.disk.files.usedBytes + room;
      const outcome = await machine.open(ALONE).catch((error) => error);
      isFull = outcome instanceof Error;
      if (isFull) assert.match(outcome.message, /needs up to \d+ bytes.*the disk is full/);
      else await outcome.close();
    }, START);
    if (isFull) assert.equal(filesIn(image), filesIn(START));
    if (isFull) refusals++;
  }
  assert.ok(refusals > 2, `${refusals}`);
});

test('a store whose copies of the manifest differ is migrated too', async () => {
  const files = [...OLD_FILES].filter(([name]) => name !== 'manifest-a');
  const start = await imageOf([...files, ['manifest-a', Buffer.from('rubbish')]]);
  await onMachine(async (machine) => {
    const bucket = await machine.open(ALONE);
    assert.match(bucket.stats().recovery.damage[0].file, 'manifest-a');
    await assertDocuments(bucket, EXPECTED.closed).finally(() => bucket.close());
  }, start);
});

test.run();
