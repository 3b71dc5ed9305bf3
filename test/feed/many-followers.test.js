// However many followers one sync wakes, each turn of the event loop serves only a few of them.
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { openOn } from '../../dist/engine/api/open.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { systemClock } from '../../dist/wal/io/clock.js';
import { Pacer } from '../../dist/wal/tasks/pacer.js';
import { range, storePath } from '../support/store.js';

const FOLLOWERS = 200;
const WRITES = 200;
/** The pacer's clock moves only by these, so a slice of 3 ms has room for 300 changes or 30 reads. */
const CHANGE_MS = 0.01;
const READ_MS = 0.1;

test('the changes and the reads of many followers are spread over turns, and all arrive in order', async () => {
  let now = 0;
  const turn = { changes: 0, reads: 0 };
  const busiest = { ...turn };
  const spend = (what, ms) => {
    now += ms;
    busiest[what] = Math.max(busiest[what], ++turn[what]);
  };
  const nextTurn = (callback) =>
    systemClock.nextTurn(() => {
      turn.changes = turn.reads = 0;
      callback();
    });
  const real = nodeRuntime();
  const read = (...args) => (spend('reads', READ_MS), real.disk.read(...args));
  const pacer = new Pacer({ ...systemClock, monotonic: () => now, nextTurn });
  const bucket = await openOn({ ...real, pacer, disk: { ...real.disk, read } }, storePath(), {});
  try {
    const docs = bucket.defaultCollection();
    await docs.upsert('first', 0);
    const followers = range(FOLLOWERS).map(async () => {
      const seen = [];
      for await (const { content } of bucket.changes({ since: 'now', follow: true })) {
        spend('changes', CHANGE_MS);
        if (seen.push(content) === WRITES) return seen;
      }
    });
    const batch = bucket.batch();
    for (const index of range(WRITES)) batch.upsert(docs, `key${index}`, index);
    await batch.commit();
    for (const seen of await Promise.all(followers)) assert.equal(seen, range(WRITES));
    assert.ok(busiest.reads > 0 && busiest.reads <= 40, `${busiest.reads} reads in a turn`);
    // Each follower may have had a change on its way when the slice ran out.
    assert.ok(busiest.changes <= 300 + FOLLOWERS, `${busiest.changes} changes in a turn`);
  } finally {
    await bucket.close();
  }
});

test.run();
