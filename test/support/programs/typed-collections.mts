// Compiled and never run. The compiler fails on an expected error that it does not find.
import { type Collection, type CouchbaseError, type GetOptions, open } from 'settledb';

interface Order {
  qty: number;
  to: { city: string };
}

/** Unlike assignability, this tells `any` from every other type. */
type Same<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<Actual>(value: Actual): {
  is<Expected>(same: Same<Actual, Expected>): void;
};
declare const order: Order;
declare const flag: boolean;

const bucket = await open('data');
const orders = bucket.collection<Order>('orders');
typeOf(bucket.scope('shop').collection<Order>('orders')).is<Collection<Order>>(true);
typeOf(bucket.defaultCollection<Order>()).is<Collection<Order>>(true);

// What comes out.
typeOf((await orders.get('k')).content).is<Order>(true);
typeOf((await orders.get('k', { withExpiry: true })).content).is<Order>(true);
typeOf((await orders.get('k', { throwIfMissing: true })).content).is<Order>(true);
typeOf((await orders.get('k', { throwIfMissing: false }))?.content).is<Order | undefined>(true);
typeOf((await orders.get('k', { throwIfMissing: flag }))?.content).is<Order | undefined>(true);
typeOf((await orders.get('k', { project: ['qty'] })).content?.qty).is<number | undefined>(true);
typeOf((await orders.getAndTouch('k', 5)).content).is<Order>(true);
typeOf((await orders.getAndLock('k', 5)).content).is<Order>(true);
typeOf(await orders.queue<string>('k').pop()).is<string>(true);
typeOf((await orders.binary().increment('k', 1n)).exactValue).is<bigint>(true);
const updated = await orders.update('k', async (current) => {
  typeOf(current).is<Order>(true);
  return current;
});
typeOf(updated.content).is<Order>(true);

// What goes in.
await orders.insert('k', order);
await orders.upsert('k', order, { cas: updated.cas, expiry: new Date() });
await orders.replace('k', order);
await orders.update('k', (current) => ({ ...current, qty: 2 }), { initial: order });
bucket.batch().insert(orders, 'a', order).upsert(orders, 'b', order).remove(orders, 'c');
// @ts-expect-error A member is missing.
await orders.insert('k', { qty: 1 });
// @ts-expect-error A member has the wrong type.
await orders.upsert('k', { ...order, qty: '1' });
// @ts-expect-error A string is no order.
await orders.replace('k', 'text');
// @ts-expect-error The function returns nothing.
await orders.update('k', (current) => void current.qty++);
// @ts-expect-error The initial value is no order.
await orders.update('k', (current) => current, { initial: {} });
// @ts-expect-error The collection decides the type, and a value cannot widen it.
bucket.batch().insert(orders, 'k', { qty: 1 });
// @ts-expect-error The same for upsert.
bucket.batch().upsert(orders, 'k', {});
// @ts-expect-error The same for replace.
bucket.batch().replace(orders, 'k', null);
// @ts-expect-error Durability belongs to the commit.
bucket.batch().upsert(orders, 'k', order, { durabilityLevel: 3 });
// @ts-expect-error An insert takes no CAS.
await orders.insert('k', order, { cas: updated.cas });

// With no type, as in the SDK, anything goes in and comes out.
const loose = bucket.collection('loose');
await loose.upsert('k', Buffer.alloc(1));
bucket.batch().upsert(loose, 'k', 1);
(await loose.get('k')).content.any.member.toFixed();

// Code that was written for the SDK.
declare const getOptions: GetOptions | undefined;
typeOf((await orders.get('k', getOptions)).content).is<Order>(true);
const manager = bucket.collections();
await manager.createScope('shop', { timeout: 5 });
await manager.createCollection('a', 'shop', { maxExpiry: 1 }, { timeout: 5 });
await manager.createCollection({ name: 'b', scopeName: 'shop' }, { timeout: 5 });

declare const refusal: CouchbaseError;
typeOf(refusal.specIndex).is<number | undefined>(true);

declare const withDefaults: import('settledb').Schema<
  { name: string; age?: number },
  { name: string; age: number }
>;

export async function bySchema(bucket: import('settledb').Bucket): Promise<number> {
  const people = bucket.collection('shop.people', { schema: withDefaults });
  await people.upsert('a', { name: 'Ada' });
  await bucket.batch().insert(people, 'b', { name: 'Bob' }).commit({ durable: true });
  await bucket.transaction((tx) => tx.collection(people).replace('a', { name: 'Ada' }));
  // @ts-expect-error The schema's input has a name.
  await people.upsert('a', { age: 1 });
  return (await people.get('a')).content.age;
}

export function isMissing({ code }: import('settledb').CouchbaseError): boolean {
  // @ts-expect-error A misspelt code is no member of the union.
  return code === 'DOCUMENT_NOT_FOUND' || code === 'DOCUMENT_NOTFOUND';
}
