import fc from 'fast-check';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { isJson } from '../../dist/engine/subdoc/json-validator.js';
import { jsonText, SEED } from '../support/json-text.js';

const decoder = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });

function parses(bytes) {
  try {
    JSON.parse(decoder.decode(bytes));
    return true;
  } catch {
    return false;
  }
}

const agrees = (bytes) => assert.is(isJson(bytes), parses(bytes), JSON.stringify(`${bytes}`));

test('isJson agrees with JSON.parse on every short text over the grammar’s characters', () => {
  const alphabet = [...'[]{}",:\\01-.e '];
  const extend = (texts) => texts.flatMap((text) => alphabet.map((next) => text + next));
  const three = extend(extend(alphabet));
  for (const text of ['', ...alphabet, ...extend(alphabet), ...three]) {
    for (const framed of [text, `[${text}]`, `{"a"${text}}`]) agrees(Buffer.from(framed));
  }
});

test('isJson agrees with JSON.parse on each byte in each place', () => {
  for (const frame of ['?', '1?', '1?1', '1e?1', '"?"', '"\\?"', '"\\u00?0"', 'tru?', '[?]']) {
    for (let byte = 0; byte < 256; byte++) {
      agrees(Buffer.from(frame).fill(byte, frame.indexOf('?'), frame.indexOf('?') + 1));
    }
  }
});

test('isJson accepts generated JSON, and agrees with JSON.parse once it is damaged or cut', () => {
  const byte = fc.oneof(fc.nat(255), fc.constantFrom(...Buffer.from('[]{}",:\\u0.e')));
  const property = fc.property(jsonText(), fc.nat(), byte, (text, place, replacement) => {
    const bytes = Buffer.from(text);
    const at = place % bytes.length;
    assert.ok(isJson(bytes));
    agrees(bytes.subarray(0, at));
    agrees(Buffer.concat([bytes.subarray(0, at), bytes.subarray(at + 1)]));
    agrees(bytes.fill(replacement, at, at + 1));
  });
  fc.assert(property, { seed: SEED, numRuns: 1000 });
});

test('isJson refuses a byte order mark, an encoded surrogate and an overlong character', () => {
  for (const hex of ['efbbbf31', '22eda08022', '22c0af22']) {
    assert.not(isJson(Buffer.from(hex, 'hex')), hex);
  }
});

test('isJson follows nesting of any depth', () => {
  const [opening, closing] = ['[{"a":'.repeat(200_000), '}]'.repeat(200_000)];
  assert.ok(isJson(Buffer.from(`${opening}1${closing}`)));
  assert.not(isJson(Buffer.from(`${opening}1${closing.slice(0, -2)}]}`)));
});

test.run();
