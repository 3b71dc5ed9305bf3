import { AsyncLocalStorage } from 'node:async_hooks';
import { tracingChannel } from 'node:diagnostics_channel';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { inNewStore } from '../support/store.js';

const channel = tracingChannel('settledb:call');

test('each call is traced once, with its document and its outcome', () =>
  inNewStore(
    async (bucket, docs, dir) => {
      const [started, ended] = [[], []];
      const subscribers = {
        start: (event) => started.push(event),
        asyncEnd: (event) => ended.push(event),
      };
      await docs.createIndex('n', { on: 'n' });
      channel.subscribe(subscribers);
      try {
        await docs.upsert('a', { n: 1 });
        await docs.get('none').catch(() => {});
        await docs.queue('jobs').push(1);
        await docs.index('n').findOne(1);
        await docs.scan();
        for await (const _ of docs.index('n').find()) break;
        await bucket.batch().remove(docs, 'a').commit();
      } finally {
        channel.unsubscribe(subscribers);
      }
      await docs.exists('a');
      assert.equal(
        ended.map(({ call, key }) => `${call} ${key}`),
        [
          'Collection.upsert a',
          'Collection.get none',
          'CouchbaseQueue.push jobs',
          'Index.findOne undefined',
          'Collection.scan undefined',
          'Index.find undefined',
          'Batch.commit undefined',
        ],
      );
      assert.equal(started, ended);
      const [upsert, get] = ended;
      assert.equal(
        [upsert.folder, upsert.collection, upsert.result.rev],
        [dir, '_default._default', 1],
      );
      assert.is(get.error.code, 'DOCUMENT_NOT_FOUND');
    },
    { vbuckets: 2 },
  ));

test("a transaction's calls run inside its span", () =>
  inNewStore(
    async (bucket) => {
      const spans = new AsyncLocalStorage();
      const parents = [];
      channel.start.bindStore(spans, ({ call }) => (parents.push([call, spans.getStore()]), call));
      await bucket
        .transaction((tx) => tx.defaultCollection().upsert('a', 1))
        .finally(() => channel.start.unbindStore(spans));
      spans.disable();
      assert.equal(parents, [
        ['Bucket.transaction', undefined],
        ['Collection.upsert', 'Bucket.transaction'],
      ]);
    },
    { vbuckets: 2 },
  ));

test.run();
