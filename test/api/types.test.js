import { readFileSync } from 'node:fs';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { compile, consumerWith } from '../support/consumer.js';

const test = suite('types');

test('collection<Order> types what goes in and what comes out', async () => {
  const source = readFileSync(
    new URL('../support/programs/typed-collections.mts', import.meta.url),
  );
  assert.is(await compile(consumerWith('main.mts', source)), '');
});

test.run();
