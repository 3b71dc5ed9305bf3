import { deepStrictEqual, strictEqual } from 'node:assert';
import { once } from 'node:events';
import fastifyCookie from '@fastify/cookie';
import fastifySession from '@fastify/session';
import express from 'express';
import session from 'express-session';
import Fastify from 'fastify';
import { openTemporary } from 'settledb';
import { SettledbStore } from 'settledb/express-session';
import { visitorOf } from './visitor.mjs';

const MAX_AGE_MS = 60_500;
const settings = {
  secret: 'a secret of more than thirty-two characters',
  saveUninitialized: false,
};
const cookie = { maxAge: MAX_AGE_MS, secure: false };

const hosts = {
  async express(store) {
    const app = express().use(session({ ...settings, cookie, store, resave: false }));
    app.post('/visit', (request, response) =>
      response.json((request.session.visits = (request.session.visits ?? 0) + 1)),
    );
    app.get('/visits', (request, response) => response.json(request.session.visits ?? 0));
    app.post('/logout', (request, response) => request.session.destroy(() => response.json(0)));
    const server = app.listen(0, '127.0.0.1');
    await once(server, 'listening');
    return server;
  },
  async fastify(store) {
    const app = Fastify()
      .register(fastifyCookie)
      .register(fastifySession, { ...settings, cookie, store });
    app.post(
      '/visit',
      async (request) => (request.session.visits = (request.session.visits ?? 0) + 1),
    );
    app.get('/visits', async (request) => request.session.visits ?? 0);
    app.post('/logout', async (request) => (await request.session.destroy(), 0));
    await app.listen({ port: 0, host: '127.0.0.1' });
    return app.server;
  },
};

const { now } = Date;
for (const start of Object.values(hosts)) {
  const bucket = await openTemporary();
  const docs = bucket.defaultCollection();
  const server = await start(new SettledbStore(docs));
  const [ada, bob] = [0, 0].map(() => visitorOf(server.address().port));
  await ada('POST', '/visit');
  deepStrictEqual(
    [await ada('POST', '/visit'), await bob('POST', '/visit')],
    [
      [200, 2],
      [200, 1],
    ],
  );
  await bob('POST', '/logout');
  deepStrictEqual(
    [await bob('GET', '/visits'), await ada('GET', '/visits')],
    [
      [200, 0],
      [200, 2],
    ],
  );
  strictEqual(await docs.count(), 1);
  Date.now = () => now() + MAX_AGE_MS + 1;
  deepStrictEqual(await ada('GET', '/visits'), [200, 0]);
  Date.now = now;
  server.close();
  await bucket.close();
}
