// A shop on two workers, with sessions, unique emails, paged orders, transfers and a job queue.
import cluster from 'node:cluster';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import express from 'express';
import session from 'express-session';
import { open } from 'settledb';
import { SettledbStore } from 'settledb/express-session';
import * as v from 'valibot';

const STATUSES = { VALIDATION: 400, DOCUMENT_NOT_FOUND: 404, UNIQUE_INDEX: 409 };
const User = v.object({
  email: v.pipe(v.string(), v.toLowerCase(), v.email()),
  balance: v.optional(v.pipe(v.number(), v.minValue(0)), 100),
});

if (cluster.isPrimary) {
  const [[{ port }]] = await Promise.all([0, 1].map(() => once(cluster.fork(), 'listening')));
  process.send(port);
  process.on('disconnect', () => cluster.disconnect());
} else {
  const collections = ['shop.users', 'shop.orders', 'shop.jobs', 'shop.sessions'];
  const bucket = await open(process.argv[2], {
    shared: true,
    durable: true,
    waitIfBusy: true,
    collections,
  });
  const users = bucket.collection('shop.users', { schema: User });
  const orders = bucket.collection('shop.orders');
  const jobs = bucket.collection('shop.jobs');
  await users.createIndex('email', { on: 'email', unique: true });
  await orders.createIndex('byUser', { on: ['user', 'number'] });

  const store = new SettledbStore(bucket.collection('shop.sessions'));
  const app = express();
  app.use(
    express.json(),
    session({ store, secret: 'not much of one', resave: false, saveUninitialized: false }),
  );
  app.post('/users', async (request, response) => {
    const id = randomUUID();
    await users.insert(id, { email: request.body.email });
    response.json((request.session.user = id));
  });
  app.get('/me', async (request, response) =>
    response.json({
      ...(await users.get(request.session.user)).content,
      worker: cluster.worker.id,
    }),
  );
  app.post('/orders', async ({ session: { user }, body: { number } }, response) => {
    const id = randomUUID();
    await bucket
      .batch()
      .insert(orders, id, { user, number, receipts: 0 })
      .insert(jobs, id, {})
      .commit();
    response.json(id);
  });
  app.get('/orders', async ({ session: { user }, query: { after } }, response) =>
    response.json(await orders.index('byUser').find(user, { after, limit: 5, reverse: true })),
  );
  app.post('/transfers', async ({ session: { user }, body: { to, amount } }, response) => {
    await bucket.transaction(async (tx) => {
      const held = tx.collection(users);
      await held.update(user, (from) => ({ ...from, balance: from.balance - amount }));
      await held.update(to, (other) => ({ ...other, balance: other.balance + amount }));
    });
    response.json(amount);
  });
  app.use((error, _request, response, _next) =>
    response.status(STATUSES[error.code] ?? 500).json(error.message),
  );

  const stop = new AbortController();
  const work = async () => {
    for await (const { type, key } of bucket.changes({
      collection: jobs,
      follow: true,
      signal: stop.signal,
    })) {
      if (type !== 'mutation') continue;
      await bucket.transaction(async (tx) => {
        if (!(await tx.collection(jobs).remove(key, { throwIfMissing: false }))) return;
        await tx
          .collection(orders)
          .update(key, (order) => ({ ...order, receipts: order.receipts + 1 }));
      });
    }
  };
  const working = work().catch((error) => stop.signal.aborted || Promise.reject(error));
  await once(app.listen(0, '127.0.0.1'), 'close');
  stop.abort();
  await working;
  await bucket.close();
}
