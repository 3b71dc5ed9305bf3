// What only a caller with raw bytes can ask for: the API's values come from JSON.stringify.
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { mutate } from '../../dist/engine/subdoc/mutation.js';
import { planMutation } from '../../dist/engine/subdoc/mutation-plan.js';

/** Applies specs, each `[op, path, value, flags]`, to a new document. */
function create(...specs) {
  const plain = specs.map(([op, path, value, flags]) => ({
    op,
    path,
    value: Buffer.from(value),
    xattr: false,
    createPath: false,
    expandMacro: false,
    ...flags,
  }));
  return mutate(undefined, planMutation(plain, 'absent'), { cas: '1', seqno: 1 });
}

const refusals = [
  [['upsert', 'a', '{"b":'], 'VALUE_INVALID'],
  [['upsert', 'a', '1,"b":2'], 'VALUE_INVALID'],
  [['upsert', 'a', [0x22, 0xff, 0x22]], 'VALUE_INVALID'],
  [['upsert', 'a', '1}', { xattr: true }], 'VALUE_INVALID'],
  [['arrayAppend', 'a', '1],"b":[2'], 'VALUE_INVALID'],
  [['arrayAppend', 'a', '1,'], 'VALUE_INVALID'],
  [['arrayAppend', 'a', ' '], 'VALUE_INVALID'],
  [['counter', 'a', '1 '], 'DELTA_INVALID'],
  [['counter', 'a', '-0'], 'DELTA_INVALID'],
  [['upsert', 'a', '"${Mutation.CAS}"', { expandMacro: true }], 'INVALID_ARGUMENT'],
];

for (const [spec, code] of refusals) {
  test(`${JSON.stringify(spec)} is refused`, () => {
    assert.throws(
      () => create(spec),
      (error) => error.code === code,
    );
  });
}

test('values keep their bytes, in the body and in an xattr', () => {
  const text = '{ "z": 1.50, "a": 12345678901234567890 }';
  const { value, xattrs } = create(
    ['arrayAppend', '', ` ${text} , 1e3 `],
    ['upsert', 'x', ` ${text} `, { xattr: true }],
    ['upsert', 'x.n', '-0', { xattr: true }],
  );
  assert.is(`${value.body}`, `[${text} , 1e3]`);
  assert.is(`${xattrs.get('x')}`, '{ "z": 1.50, "a": 12345678901234567890,"n":-0 }');
});

test('a whole body may be any bytes, and no path then leads into it', () => {
  const setBody = ['upsert', '', [0xff]];
  assert.equal(create(setBody).value, { body: Buffer.from([0xff]), isJson: false, flags: 0 });
  assert.throws(
    () => create(setBody, ['upsert', 'a', '1']),
    (error) => error.code === 'DOCUMENT_NOT_JSON',
  );
});

test.run();
