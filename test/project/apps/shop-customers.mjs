// Starts the shop, and checks it as its customers would.
import { deepStrictEqual, strictEqual } from 'node:assert';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { visitorOf } from './visitor.mjs';

const shop = fork('shop.mjs', [mkdtempSync('data-')]);
shop.on('exit', (code) => strictEqual(code, 0));
const [port] = await once(shop, 'message');
const times = (count, call) =>
  Promise.all(Array.from({ length: count }, (_, index) => call(index)));

const rivals = await times(6, async (index) => {
  const visitor = visitorOf(port);
  return {
    visitor,
    answer: await visitor('POST', '/users', {
      email: index % 2 ? 'ada@example.com' : 'ADA@example.com',
    }),
  };
});
deepStrictEqual(
  rivals.map(({ answer: [status] }) => status).sort(),
  [200, 409, 409, 409, 409, 409],
);
const { visitor: ada, answer } = rivals.find(({ answer: [status] }) => status === 200);
const bob = visitorOf(port);
strictEqual((await bob('POST', '/users', { email: 'bob' }))[0], 400);
const [adaId, [, bobId]] = [answer[1], await bob('POST', '/users', { email: 'bob@example.com' })];

await times(20, (index) =>
  index % 2
    ? ada('POST', '/transfers', { to: bobId, amount: 3 })
    : bob('POST', '/transfers', { to: adaId, amount: 2 }),
);
strictEqual((await ada('POST', '/transfers', { to: bobId, amount: 1000 }))[0], 400);
const views = (await times(8, () => ada('GET', '/me'))).map(([, me]) => me);
deepStrictEqual(new Set(views.map(({ balance }) => balance)), new Set([90]));
strictEqual(new Set(views.map(({ worker }) => worker)).size, 2);
strictEqual((await bob('GET', '/me'))[1].balance, 110);

await times(12, (number) => ada('POST', '/orders', { number }));
await bob('POST', '/orders', { number: 99 });
async function ordersOfAda(query = '') {
  const [, page] = await ada('GET', `/orders${query}`);
  return page.length === 0
    ? []
    : [
        ...page.map(({ content }) => content),
        ...(await ordersOfAda(`?after=${page.at(-1).cursor}`)),
      ];
}
while ((await ordersOfAda()).some(({ receipts }) => receipts === 0)) await sleep(20);
deepStrictEqual(
  await ordersOfAda(),
  await times(12, (index) => ({ user: adaId, number: 11 - index, receipts: 1 })),
);

shop.disconnect();
await once(shop, 'exit');
console.log('the shop works');
