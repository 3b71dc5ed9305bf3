// The codec on bytes that no encoder has made, and on bodies that are hard to compress.
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { draft } from '../../dist/format/codec/training.js';
import { Tag } from '../../dist/format/codec/shapes.js';
import { seeded } from '../support/seeded.js';
import { noise, range } from '../support/store.js';

const test = suite('codec');

const DICTIONARY = Buffer.from('a text that recurs, and recurs');
const codebook = draft({ shapes: [{ names: ['a', 'b'] }, { names: [] }], dictionary: DICTIONARY });
const unshape = (bytes) => codebook.unshape(bytes, 0, bytes.length);
const unpack = (bytes) => codebook.unpack(bytes, 0, bytes.length);
/** Decodes a structure, with no text, that has come through the dictionary unharmed. */
const decode = (...structure) => {
  const body = Buffer.from([0, 0, ...structure]);
  body.writeUInt16LE(2 * structure.length + 1);
  return unshape(codebook.pack(body).bytes);
};

test('any body comes back from the dictionary as it was', () => {
  const random = seeded(1);
  const piece = () =>
    random.pick([
      DICTIONARY.subarray(random.below(20), 20 + random.below(11)),
      Buffer.alloc(random.pick([1, 4, 18, 19, 20, 147, 3000]), random.below(2)),
      noise(random.pick([1, 14, 15, 16, 143, 3000]), random.below(3)),
    ]);
  const bodies = range(500).map(() => Buffer.concat(range(random.below(10)).map(piece)));
  for (const body of [...bodies, noise(32_768), Buffer.alloc(32_768)]) {
    assert.ok(unpack(codebook.pack(body).bytes).equals(body));
  }
  assert.is(codebook.pack(noise(32_769)), undefined);
  assert.is(codebook.pack('€'.repeat(10_923)), undefined);
});

test('changed bytes give a value or nothing, and leave the codec in order', () => {
  const random = seeded(2);
  const value = { a: [1.5, -300, Math.PI, 'a text that recurs', {}], b: { c: 'é'.repeat(70) } };
  const [packed, shaped] = [codebook.shape(value).bytes, codebook.shapeOnly(value)];
  const changed = (original) => {
    const bytes = Buffer.from(original.subarray(0, original.length - random.pick([0, 0, 0, 1, 9])));
    for (const _ of range(1 + random.below(3))) {
      bytes[random.below(bytes.length)] = random.pick([0, 0xff, 192 + random.below(32)]);
    }
    return bytes;
  };
  const outcomes = new Set();
  for (let round = 0; round < 3000; round++) {
    const inputs = [
      changed(packed),
      codebook.pack(changed(shaped)).bytes,
      random.bytes(round % 40),
    ];
    for (const bytes of inputs) {
      outcomes.add(unshape(bytes) === undefined);
      assert.ok((unpack(bytes)?.length ?? 0) <= 32_768);
    }
  }
  assert.is(outcomes.size, 2);
  assert.equal(unshape(packed), value);
});

test('a body that asks for more than it holds is malformed', () => {
  const huge = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
  assert.equal(decode(Tag.EarlyShape, 1, Tag.Null), { a: 1, b: null });
  for (const structure of [
    [],
    [1, 2],
    [Tag.EarlyShape, 1],
    [Tag.EarlyShape + 2],
    [Tag.Double, 0],
    [Tag.Fields, 1, 1, 1],
    [Tag.Fields + 1],
    ...[Tag.Array, Tag.Fields, Tag.Shape, Tag.String].map((tag) => [tag, ...huge]),
    [...range(20_000).fill(Tag.ShortArray + 1), 1],
    [...range(20_000).fill(Tag.EarlyShape), 1],
  ]) {
    assert.is(decode(...structure), undefined, `${structure.slice(0, 9)}`);
  }
  for (const steps of [
    [0xf0, ...huge],
    [0x1f, 1, DICTIONARY.length, 0, ...huge],
    [0x00, DICTIONARY.length - 3, 0],
    [0x00, DICTIONARY.length, 0],
    [0x00, 0],
  ]) {
    assert.is(unpack(Buffer.from(steps)), undefined, `${steps}`);
  }
});

test('a field name is never run as code', () => {
  const names = ['"]: assert.unreachable(), ["', '`${x}`', '\\', '\u2028', '__proto__'];
  const odd = draft({ shapes: [{ names }], dictionary: DICTIONARY });
  const value = Object.fromEntries(names.map((name) => [name, { name }]));
  const { bytes } = odd.shape(value);
  const decoded = odd.unshape(bytes, 0, bytes.length);
  assert.is(JSON.stringify(decoded), JSON.stringify(value));
  assert.is(Object.getPrototypeOf(decoded), Object.prototype);
});

test.run();
