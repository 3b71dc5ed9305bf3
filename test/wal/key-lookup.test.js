// The key lookup beside a Map, with hashes and offsets that no small store would give it.
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import {
  FIRST_READ_BYTES_MAX,
  KeyLookup,
  meetsCheck,
  NO_SLOT,
} from '../../dist/wal/segments/key-lookup.js';
import { seeded } from '../support/seeded.js';
import { range } from '../support/store.js';

const test = suite('key lookup');

const HASHES = {
  'spread evenly': (random) => random.below(2 ** 32) - 2 ** 31,
  'often equal': (random) => (random.below(300) - 150) * 2 ** 23,
  'crowded at both ends': (random) => (2 ** 31 + random.below(600) - 300) | 0,
};

function assertAgrees(lookup, model) {
  assert.is(lookup.count, model.size);
  for (const { hash, offset, length, seqno } of model.values()) {
    const slot = lookup.slotOf(hash, offset);
    assert.is.not(slot, NO_SLOT);
    assert.ok(length > FIRST_READ_BYTES_MAX || lookup.readBytesAt(slot) >= length);
    assert.ok(meetsCheck(seqno, lookup.checkAt(slot)));
    assert.not(meetsCheck(seqno + 1, lookup.checkAt(slot)));
  }
  const walked = [];
  for (let hash = -Infinity; (hash = lookup.hashAbove(hash)) !== undefined;) {
    for (let slot = lookup.first(hash); slot !== NO_SLOT; slot = lookup.next(slot))
      walked.push(hash);
  }
  const hashes = Int32Array.from(model.values(), ({ hash }) => hash).sort();
  assert.is(walked.join(), hashes.join());
}

for (const [seed, [name, hashOf]] of Object.entries(HASHES).entries()) {
  test(`it agrees with a Map up to an offset of 1 TiB, with hashes ${name}`, () => {
    const random = seeded(seed);
    const hashes = range(1500).map(() => hashOf(random));
    const [lookup, model, keyAt] = [new KeyLookup(), new Map(), new Map()];
    const sameKey = (a, b) => keyAt.get(a) === keyAt.get(b);
    let offset = 32;
    for (let step = 1; step <= 12_000; step++) {
      const key = random.below(hashes.length);
      const hash = hashes[key];
      offset += step < 3000 ? 100 : 1 + random.below(2 ** 28);
      keyAt.set(offset, key);
      const slot = lookup.slotOfKey(hash, offset, model.has(key) && step % 2 === 0, sameKey);
      assert.is(slot === NO_SLOT ? undefined : lookup.offsetAt(slot), model.get(key)?.offset);
      // It fills, all but empties, and fills again.
      if (random.below(20) < (step > 5000 && step <= 10_000 ? 19 : 2)) {
        lookup.remove(slot);
        model.delete(key);
      } else {
        const record = {
          hash,
          offset,
          length: 27 + random.below(3000),
          seqno: 2 ** 32 - 99 + step,
        };
        lookup.put(slot, hash, offset, record.length, record.seqno);
        model.set(key, record);
      }
      if (step % 1000 !== 0) continue;
      lookup.trim();
      assertAgrees(lookup, model);
    }
    assert.ok(offset > 2 ** 40);
  });
}

test('it takes at most 15 bytes a key, and gives the room back', () => {
  const lookup = new KeyLookup();
  const hashOf = (n) => Math.imul(n, 0x9e3779b1);
  for (const n of range(20_000)) lookup.put(NO_SLOT, hashOf(n), n, 100, n);
  assert.ok(lookup.bytes <= 15 * 20_000, `${lookup.bytes}`);
  for (const n of range(19_900)) lookup.remove(lookup.slotOf(hashOf(n), n));
  lookup.trim();
  assert.ok(lookup.bytes <= 15 * 100, `${lookup.bytes}`);
});

test.run();
