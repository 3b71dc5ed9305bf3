// The same tests for Jest and for Vitest. `timers` is `jest` or `vi`.
const { mkdtempSync, rmSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');

module.exports = ({ test, expect, afterEach, timers, settledb }) => {
  const { BucketNotFoundError, DocumentNotFoundError, open, openTemporary } = settledb;
  const SMALL = { vbuckets: 4, maxLogBytes: 16_384 };
  afterEach(() => void timers.useRealTimers());

  for (const kind of ['real', 'fake']) {
    test(`writes, checkpoints, transactions, scans and attaching, with ${kind} timers`, async () => {
      if (kind === 'fake') timers.useFakeTimers();
      const parent = mkdtempSync(join(tmpdir(), 'settledb-app-'));
      const dir = join(parent, 'data');
      await expect(open(dir, { create: false })).rejects.toBeInstanceOf(BucketNotFoundError);
      const owner = await open(dir, SMALL);
      const attached = await open(dir, { shared: true });
      for (const bucket of [owner, attached]) {
        const docs = bucket.defaultCollection();
        await docs.createIndex('n', { on: 'n' });
        for (let n = 0; n < 300; n++) await docs.upsert(`k${n}`, { n, list: [n] });
        await bucket.transaction((tx) => tx.defaultCollection().remove('k0'), { durable: true });
        await expect(docs.get('k0')).rejects.toBeInstanceOf(DocumentNotFoundError);
        await bucket.compact();
        expect((await docs.index('n').findOne(7)).content).toStrictEqual({ n: 7, list: [7] });
        expect(await docs.scan({ prefix: 'k29' })).toHaveLength(11);
        expect(bucket.stats().health).toEqual({ state: 'ok' });
      }
      await owner.close();
      await attached.backup(join(parent, 'backup'));
      await attached.close();
      rmSync(parent, { recursive: true });
    }, 60_000);
  }

  test('expiry follows a faked date', async () => {
    timers.useFakeTimers();
    const bucket = await openTemporary(SMALL);
    const docs = bucket.defaultCollection();
    await docs.upsert('a', 1, { expiry: 60 });
    timers.advanceTimersByTime(59_000);
    expect((await docs.exists('a')).exists).toBe(true);
    timers.advanceTimersByTime(2000);
    expect((await docs.exists('a')).exists).toBe(false);
    await bucket.close();
  }, 60_000);

  test('timers that are faked for one write hold up no later store', async () => {
    const first = await openTemporary(SMALL);
    timers.useFakeTimers();
    await first.defaultCollection().upsert('a', 1);
    timers.useRealTimers();
    await first.close();
    const second = await openTemporary(SMALL);
    await second.defaultCollection().upsert('a', 2, { durable: true });
    await second.close();
  }, 60_000);
};
