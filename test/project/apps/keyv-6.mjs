import { deepStrictEqual } from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import Keyv from 'keyv-6';
import { openTemporary } from 'settledb';
import { KeyvSettledb } from 'settledb/keyv';

const bucket = await openTemporary();
const [a, b] = ['a', 'b'].map(
  (namespace) => new Keyv({ store: new KeyvSettledb(bucket.defaultCollection()), namespace }),
);
const long = 'k'.repeat(1000);
await Promise.all([a.set('x', 1), b.set('x', 2), b.set(long, 3), b.set('brief', 4, 20)]);
await a.clear();
await sleep(30);
deepStrictEqual(
  [await a.get('x'), await b.getMany(['x', long, 'brief'])],
  [undefined, [2, 3, undefined]],
);
deepStrictEqual(
  new Map(await Array.fromAsync(b.iterator())),
  new Map([
    ['x', 2],
    [long, 3],
  ]),
);
deepStrictEqual(await b.deleteMany(['x', 'none']), [true, false]);
await bucket.close();
