// Random concurrent transactions against a serial order, and proof that the check can fail.
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { IS_LONG } from '../support/run-length.js';
import { checkSerial, MIXES } from '../support/serial-check.js';
import { whilePlanted, TRANSACTION_BUGS } from '../support/transaction-bugs.js';

for (const [name, mix] of Object.entries(MIXES)) {
  test(`transactions of ${name} have a serial order`, async () => {
    for (let seed = 1; seed <= (IS_LONG ? 100 : 3); seed++) await checkSerial(seed, mix, 40);
  });
}

test('the mix of everything meets deadlocks and conflicts', async () => {
  assert.ok((await checkSerial(1, MIXES.everything, 40)) > 10);
});

for (const [anomaly, bug, mix] of [
  ['a lost update', 'reads hold nothing', 'updates of what was read'],
  ['write skew', 'reads hold nothing', 'writes beside what was read'],
  ['a phantom', 'ranges are not watched', 'writes into what was counted'],
  [
    'a phantom that waits for its sync',
    'writes under way are overlooked',
    'writes into what was counted',
  ],
]) {
  test(`the check finds ${anomaly} when ${bug}`, async () => {
    const failure = await whilePlanted(TRANSACTION_BUGS[bug], () =>
      checkSerial(1, MIXES[mix], 200).catch((error) => error),
    );
    assert.match(`${failure}`, 'no serial order');
  });
}

test.run();
