// Even timers that are faked before the package is loaded must not reach it.
jest.useFakeTimers();
const settledb = require('settledb');
jest.useRealTimers();

require('./checks.cjs')({ test, expect, afterEach, timers: jest, settledb });

test('every entry loads, and they share their classes', async () => {
  const { KeyvSettledb } = require('settledb/keyv');
  const { SettledbStore } = require('settledb/express-session');
  const bucket = await settledb.openTemporary();
  expect(() => new SettledbStore('no collection')).toThrow(settledb.InvalidArgumentError);
  expect(await new KeyvSettledb(bucket.defaultCollection()).has('a')).toBe(false);
  await expect(require('settledb/server').serve({})).rejects.toBeInstanceOf(
    settledb.InvalidArgumentError,
  );
  expect(require('settledb/harness').crashTest).toBeInstanceOf(Function);
  await bucket.close();
});
