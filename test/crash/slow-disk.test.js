// A disk whose reads wait, and whose writes may move less than they were given.
import { CorruptionError, DurabilityLevel } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { onMachine, STORE_FOLDER } from '../support/simulated.js';
import { rejects } from '../support/store.js';

const OPTIONS = { vbuckets: 1, cacheBytes: 0 };

test('close waits for the read of a write that has timed out', () =>
  onMachine(async (machine) => {
    const bucket = await machine.open(OPTIONS);
    const docs = bucket.defaultCollection();
    await docs.upsert('key', 1);
    const { disk, clock } = machine;
    disk.isCold = true;
    while (disk.pooledReads === 0) await docs.get('key');

    const readAsync = disk.readAsync.bind(disk);
    disk.readAsync = (...args) =>
      new Promise((resolve) => clock.after(1000, () => resolve(readAsync(...args))));
    let outcome;
    do outcome = await docs.upsert('key', 2, { timeout: 1 }).catch((error) => error);
    while (!(outcome instanceof Error));
    assert.is(outcome.code, 'UNAMBIGUOUS_TIMEOUT');
    await bucket.close();
    await machine.checkAtRest();
  }));

test('a log that is cut short is known for damaged, though the witness was written in pieces', async () => {
  const killed = await onMachine(async (machine) => {
    const { disk } = machine;
    disk.shortRate = 1;
    const docs = (await machine.open(OPTIONS)).defaultCollection();
    await docs.upsert('key', 1, { durabilityLevel: DurabilityLevel.PersistToMajority });
    const name = disk.list(STORE_FOLDER).findLast((each) => each.endsWith('.log'));
    disk.truncate(disk.open(`${STORE_FOLDER}/${name}`, 'write'), 40);
  });
  await onMachine(
    (machine) => rejects(machine.open(OPTIONS), CorruptionError, 'CORRUPTION', /synced records/),
    killed,
  );
});

test.run();
