// The older names that the SDK's results have.
import { deepStrictEqual } from 'node:assert';
import { inspect } from 'node:util';
import { LookupInSpec } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { onTimedStore, START } from '../support/timed-store.js';

const test = suite('result aliases');

test(
  'every read of a whole document has value and expiry',
  onTimedStore(async ({ docs }) => {
    await docs.upsert('a', { n: 1 }, { expiry: 60 });
    const rows = [
      [await docs.get('a'), undefined],
      [await docs.get('a', { withExpiry: true }), START + 60],
      [await docs.get('a', { withExpiry: true, project: 'n' }), START + 60],
      [await docs.getAnyReplica('a'), undefined],
      [await docs.getAndTouch('a', 60), undefined],
      [await docs.getAndLock('a', 5), undefined],
    ];
    for (const [result, expiry] of rows) {
      assert.equal([result.value, result.expiry], [{ n: 1 }, expiry]);
      assert.is(result.value, result.content);
      result.value = 2;
      assert.is(result.content, 2);
    }
  }),
);

test(
  'lookupIn has results',
  onTimedStore(async ({ docs }) => {
    const { cas } = await docs.upsert('a', { n: 1 });
    const result = await docs.lookupIn('a', [LookupInSpec.get('n')]);
    assert.equal(result.results, [{ error: null, value: 1 }]);
    result.results = [];
    deepStrictEqual(result, { content: [], cas });
  }),
);

test(
  'an alias is no field: it is not sent as JSON, copied, printed or compared',
  onTimedStore(async ({ docs }) => {
    const { cas, rev, seqno } = await docs.upsert('a', 1);
    const fields = { content: 1, cas, rev, seqno, flags: 0x0200_0000, datatype: 1 };
    const result = await docs.get('a');
    assert.equal(result, fields);
    assert.is(inspect(result), inspect(fields));
    deepStrictEqual(JSON.parse(JSON.stringify(result)), fields);
    deepStrictEqual(structuredClone(result), fields);
    deepStrictEqual(result, await docs.getAndTouch('a', 0));
  }),
);

test.run();
