import keyvSuite, { keyvIteratorTests } from '@keyv/test-suite';
import Keyv from 'keyv';
import * as settledb from 'settledb';
import { KeyvSettledb } from 'settledb/keyv';
import * as vitest from 'vitest';
import checks from './checks.cjs';

vitest.describe('settledb', () => checks({ ...vitest, timers: vitest.vi, settledb }));

const bucket = await settledb.openTemporary();
vitest.afterAll(() => bucket.close());
vitest.describe('Keyv', () => {
  const store = () => new KeyvSettledb(bucket.defaultCollection());
  keyvSuite(vitest, Keyv, store);
  keyvIteratorTests(vitest, Keyv, store);
});
