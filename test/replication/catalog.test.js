import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { storeOf } from '../../dist/engine/api/bucket.js';
import { onMachine } from '../support/simulated.js';

test('a copy whose log is full takes a catalog that undoes a drop', () =>
  onMachine(async (machine) => {
    const bucket = await machine.open({ vbuckets: 1, maxLogBytes: 8192 });
    const { catalog, replica } = storeOf(bucket);
    await bucket.collections().createCollection('undone', '_default');
    const beforeDrop = structuredClone(catalog.current);
    await bucket.collections().dropCollection('undone', '_default');

    const docs = bucket.defaultCollection();
    const writes = Array.from({ length: 200 }, (_, number) => docs.upsert(`${number}`, number));
    await Promise.all([...writes, replica.replaceCatalog(beforeDrop)]);
    assert.ok(bucket.stats().collections.some(({ name }) => name === 'undone'));
    assert.is((await docs.get('199')).content, 199);
    await bucket.close();
  }));

test.run();
