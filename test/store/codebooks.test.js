// What a collection's codebook may hold, and when it comes and goes.
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { Codebooks } from '../../dist/format/codec/codebook.js';
import { copyOf } from '../support/damage.js';
import { seeded } from '../support/seeded.js';
import { inNewStore, inStore, noise, range, storePath } from '../support/store.js';
import { filesHolding, manifestOf, QUICK_TRAINING, train } from '../support/stored-files.js';

const test = suite('codebooks');

const order = (n) => ({ orderNumber: n, deliveryNote: 'leave it at the back door' });

test('what only a few documents held is in no file once they are gone', () =>
  inNewStore(async (bucket, docs, dir) => {
    const [name, text] = ['Xq7-secret-name', 'Zk9#vT2!mW4@pL8$'];
    const valueOf = (n) => (n % 15 === 1 ? { [name]: text } : order(n));
    await train(bucket, docs, dir, (n) => valueOf(n % 100));
    await Promise.all(range(100).map((n) => docs.remove(`sample:${n}`)));
    await bucket.compact();
    assert.equal([...filesHolding(dir, name), ...filesHolding(dir, text.slice(0, 6))], []);
    const holders = ['codebooks', 'manifest-a', 'manifest-b'];
    assert.equal(filesHolding(dir, 'the back door').sort(), holders);
  }, QUICK_TRAINING));

test('one document that is written again and again counts once', () =>
  inNewStore(async (bucket, docs, dir) => {
    const secret = 'Zk9#vT2!mW4@pL8$';
    for (const n of range(150)) {
      await Promise.all([docs.upsert('hot', { secret }), docs.upsert(`${n}`, order(n))]);
    }
    await bucket.compact();
    const [{ dictionary }] = manifestOf(dir).codebooks;
    assert.ok(Buffer.from(dictionary).includes('the back door'));
    assert.not(Buffer.from(dictionary).includes(secret.slice(0, 6)));
  }, QUICK_TRAINING));

for (const isEmptied of [false, true]) {
  test(`a codebook goes with its ${isEmptied ? 'emptied ' : ''}collection`, () =>
    inNewStore(
      async (bucket, docs, dir) => {
        const orders = bucket.collection('orders');
        await train(bucket, orders, dir, order);
        await train(bucket, docs, dir, (n) => ({ somethingElse: n }));
        if (isEmptied) {
          await Promise.all(range(100).map((n) => orders.remove(`sample:${n}`)));
          await bucket.compact();
        }
        await bucket.collections().dropCollection('orders', '_default');
        await bucket.compact();
        assert.equal([...filesHolding(dir, 'back door'), ...filesHolding(dir, 'deliveryNote')], []);
        assert.equal((await docs.get('sample:0')).content, { somethingElse: 0 });
      },
      { ...QUICK_TRAINING, collections: ['orders'] },
    ));
}

test('a value that was encoded for a collection can be written to its successor', () =>
  inNewStore(
    async (bucket, _, dir) => {
      const orders = bucket.collection('orders');
      await train(bucket, orders, dir, order);
      const batch = bucket.batch().insert(orders, 'a', order(1));
      await bucket.collections().dropCollection('orders', '_default');
      await bucket.compact();
      await bucket.collections().createCollection('orders', '_default');
      await batch.commit();
      assert.equal((await orders.get('a')).content, order(1));
    },
    { ...QUICK_TRAINING, collections: ['orders'] },
  ));

test('memory keeps only the last few codebooks that have gone', () => {
  let listed;
  const codebooks = new Codebooks(() => listed);
  const stored = (number) => ({ number, shapes: [], dictionary: Buffer.alloc(0) });
  const lasting = stored(1);
  for (let number = 2; number <= 100; number++) {
    listed = [lasting, stored(number)];
    codebooks.get(number);
  }
  const known = [1, 2, 99, 100].map((number) => codebooks.get(number) !== undefined);
  assert.equal(known, [true, false, true, true]);
});

const random = seeded(1);
/** Its values do not compress, so all that a codebook saves is its names. */
const reading = (prefix) => () =>
  Object.fromEntries(range(8).map((n) => [prefix + noise(4, n).toString('hex'), random.below(64)]));

for (const [name, before, after] of [
  ['text', order, (n) => ({ invoiceNumber: n, paymentTerms: 'thirty days from receipt' })],
  ['numbers', reading('old'), reading('new')],
]) {
  test(`after a change of schema, documents of ${name} get a new codebook`, async () => {
    const dir = storePath();
    const early = before(1);
    const first = async (bucket, docs) => {
      await train(bucket, docs, dir, before);
      await docs.insert('early', early);
    };
    const second = async (bucket, docs) => {
      const weigh = async (key) => {
        const { liveBytes } = bucket.stats();
        await docs.insert(key, after(1));
        return bucket.stats().liveBytes - liveBytes - 31;
      };
      const unfitting = await weigh('a');
      await train(bucket, docs, dir, after);
      assert.ok((await weigh('b')) < unfitting / 3);
      assert.equal((await docs.get('early')).content, early);
    };
    await inStore(dir, first, QUICK_TRAINING);
    await inStore(dir, second, QUICK_TRAINING);
    assert.is(manifestOf(dir).codebooks.length, 2);
  });
}

test('documents that stay alike get no second codebook', () =>
  inNewStore(async (bucket, docs, dir) => {
    await train(bucket, docs, dir, order);
    for (let round = 0; round < 50; round++)
      await Promise.all(range(100).map((n) => docs.upsert(`${n}`, order(n))));
    await bucket.compact();
    assert.is(manifestOf(dir).codebooks.length, 1);
  }, QUICK_TRAINING));

test('a record in the log of a crashed store finds its codebook', () =>
  inNewStore(async (bucket, docs, dir) => {
    await train(bucket, docs, dir, order);
    await docs.insert('packed', order(5));
    const { content } = await inStore(copyOf(dir), (_, crashed) => crashed.get('packed'));
    assert.equal(content, order(5));
  }, QUICK_TRAINING));

test.run();
