// The zeros that lie ahead of the log's end while small durable writes go on.
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { DurabilityLevel } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { inspectFile } from '../../dist/engine/repair/inspect.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { copyOf, layoutOf, verify } from '../support/damage.js';
import { assertHolds, fill } from '../support/filled.js';
import { inRig, systemError } from '../support/rigged.js';
import { inStore, range } from '../support/store.js';

const COUNT = 40;
const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority };

async function fillOneByOne(docs, options) {
  for (const index of range(COUNT)) await fill(docs, [index], 1, options);
}

function paddingIn(dir) {
  const { name, end } = layoutOf(dir).frames.at(-1);
  return statSync(join(dir, name)).size - end;
}

test('most small durable writes leave the size of the log as it is, and close cuts it back', () =>
  inRig({ vbuckets: 4 }, async ({ bucket, docs, dir }) => {
    await fillOneByOne(docs);
    assert.is(paddingIn(dir), 0);
    const log = join(dir, layoutOf(dir).logs[0]);
    const sizes = new Set();
    for (const index of range(COUNT)) {
      await fill(docs, [index], 2, DURABLE);
      sizes.add(statSync(log).size);
    }
    assert.ok(sizes.size <= 4, `${sizes.size} sizes`);
    assert.ok(paddingIn(dir) > 0);
    await bucket.close();
    assert.is(paddingIn(dir), 0);
  }));

test('after a crash, padding is neither a torn tail nor damage', () =>
  inRig({ vbuckets: 4 }, async ({ docs, dir }) => {
    await fillOneByOne(docs, DURABLE);
    const crashed = copyOf(dir);
    assert.ok(paddingIn(crashed) > 0);
    const { damage, note } = await verify(crashed);
    assert.equal([damage, note], [[], []]);
    const types = new Set();
    const log = join(crashed, layoutOf(crashed).logs[0]);
    for await (const { type } of inspectFile(nodeDisk, log)) types.add(type);
    assert.equal([...types], ['log', 'frame', 'mutation']);
    await inStore(crashed, async (bucket, reopened) => {
      assert.is(bucket.stats().recovery.tornBytes, 0);
      await assertHolds(reopened, COUNT, () => 1);
    });
  }));

test('a disk with no room for padding still takes the writes', () =>
  inRig({ vbuckets: 4 }, async (rig) => {
    let refusals = 0;
    rig.disk.write = (fd, from, ...rest) => {
      if (from.some((byte) => byte !== 0)) return nodeDisk.write(fd, from, ...rest);
      refusals++;
      throw systemError('ENOSPC', 'write');
    };
    await fillOneByOne(rig.docs, DURABLE);
    assert.ok(refusals > 0);
    assert.is(rig.bucket.stats().health.state, 'ok');
    await assertHolds(rig.docs, COUNT, () => 1);
  }));

test.run();
