import * as assert from 'uvu/assert';
import { noise, range } from '../../support/store.js';

const LATER = new Date('2100-01-01');
const NUMBERED = range(300).map((n) => `n:${`${n}`.padStart(3, '0')}`);

export default function (test, { sdk, bucket, differs, isCluster }) {
  const { PrefixScan, RangeScan, SamplingScan, ScanTerm } = sdk;
  const byKey = (a, b) => Buffer.compare(Buffer.from(a.id), Buffer.from(b.id));
  const scan = async (docs, type, options) => {
    const results = await docs.scan(type, options);
    return isCluster ? results.sort(byKey) : results;
  };
  const filled = async (name, keys) => {
    await bucket.collections().createCollection(name, '_default');
    const docs = bucket.collection(name);
    await Promise.all(keys.map((key) => docs.insert(key, { key })));
    const ids = async (type, options) =>
      (await scan(docs, type, { idsOnly: true, ...options })).map(({ id }) => id);
    return { docs, ids };
  };

  test('a range or a prefix gives its keys in the order of their bytes', async (name) => {
    const keys = ['a', 'k'.repeat(246), ...NUMBERED, 'n;', 'é', '\uffff', '😀'];
    const { ids } = await filled(name, keys.toReversed());
    assert.equal(await ids(new RangeScan()), keys);
    assert.equal(await ids(new PrefixScan('n:')), NUMBERED);
    assert.equal(await ids(new PrefixScan('nothing')), []);
    const between = (isExclusive) =>
      ids(new RangeScan(new ScanTerm('n:010', isExclusive), new ScanTerm('n:013', isExclusive)));
    assert.equal(await between(false), NUMBERED.slice(10, 14));
    assert.equal(await between(true), NUMBERED.slice(11, 13));
    assert.equal(await ids(new RangeScan(new ScanTerm('z'), new ScanTerm('a'))), []);
    assert.equal(
      await ids(new RangeScan(undefined, new ScanTerm('k'.repeat(900)))),
      keys.slice(0, 2),
    );
    const limited = await ids(new PrefixScan('n:'), { limit: 5 });
    assert.is(limited.length, differs('Additions', { embedded: 5, served: NUMBERED.length }));
  });

  test('a scan gives what get does, and every acknowledged write', async (name) => {
    const { docs } = await filled(name, ['expired', 'json', 'removed']);
    const large = noise(1_500_000);
    await docs.upsert('expired', 1, { expiry: new Date('2001-01-01') });
    await docs.remove('removed');
    await docs.upsert('large', large);
    const { cas, token } = await docs.upsert('text', 'é'.repeat(2000), { expiry: LATER });
    const [json, bytes, text, ...rest] = await scan(docs, new RangeScan(), {
      consistentWith: new sdk.MutationState(token),
    });
    assert.equal([json.id, json.content, json.expiryTime, rest], ['json', { key: 'json' }, 0, []]);
    assert.ok(large.equals(bytes.content));
    assert.equal(
      [text.content, `${text.cas}`, text.expiryTime],
      ['é'.repeat(2000), `${cas}`, LATER.getTime() / 1000],
    );
  });

  test('a sample has the size asked for, and follows its seed', async (name) => {
    const { ids } = await filled(name, NUMBERED);
    const sample = await ids(new SamplingScan(70, 1));
    assert.is(new Set(sample).size, 70);
    assert.equal(await ids(new SamplingScan(70, 1)), sample);
    assert.not.equal(await ids(new SamplingScan(70, 2)), sample);
    assert.equal(await ids(new SamplingScan(1000)), NUMBERED);
  });
}
