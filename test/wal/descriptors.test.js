import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { openOn } from '../../dist/engine/api/open.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { systemClock } from '../../dist/wal/io/clock.js';
import { DescriptorCache } from '../../dist/wal/io/descriptor-cache.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { outputOf, program } from '../support/child.js';
import { assertHolds, fill } from '../support/filled.js';
import { systemError } from '../support/rigged.js';
import { checkpoint, range, storePath } from '../support/store.js';

const test = suite('few descriptors');

test('all 1024 vBuckets fill, are checkpointed and read back under ulimit -n 256', async () => {
  const [dir, count] = [storePath(), 10_000];
  const limited = ['sh', '-c', 'ulimit -n 256 && exec "$@"', 'sh'];
  const output = await outputOf([...limited, ...program('fill-vbuckets', dir, count)]);
  const { mostDescriptors, ...seen } = JSON.parse(output);
  console.log(`\n  ${count} documents in ${seen.filled} vBuckets, ${mostDescriptors} descriptors`);
  const right = [count, count, count];
  assert.equal(seen, { limit: 256, filled: 1024, leftInLog: 0, right, errors: [] });
  const segments = readdirSync(join(dir, 'segments')).filter((name) => name.endsWith('.seg'));
  assert.ok(segments.length >= 1024, `${segments.length} segments`);
  assert.ok(mostDescriptors <= 128, "half of the limit is left for the program's own use");
});

test('after one EMFILE the store keeps fewer files open, and later as many as before', async () => {
  const [reading, keys] = [new Set(), range(400)];
  let [nowMs, failures] = [0, 0];
  const disk = {
    ...nodeDisk,
    open(path, ...rest) {
      if (failures-- > 0) throw systemError('EMFILE', 'open');
      const fd = nodeDisk.open(path, ...rest);
      if (path.endsWith('.seg')) reading.add(fd);
      return fd;
    },
    close: (fd) => (reading.delete(fd), nodeDisk.close(fd)),
  };
  const clock = { ...systemClock, monotonic: () => nowMs };
  const runtime = { ...nodeRuntime(), disk, descriptors: new DescriptorCache(clock, 24) };
  const bucket = await openOn(runtime, storePath(), { vbuckets: 32, cacheBytes: 0 });
  const docs = bucket.defaultCollection();
  const openAfterReading = async () => {
    await assertHolds(docs, keys.length, () => 1);
    return reading.size;
  };
  await fill(docs, keys, 1);
  await checkpoint(bucket);
  assert.is(await openAfterReading(), 24);
  failures = 1;
  assert.ok((await openAfterReading()) <= 12);
  nowMs += 2000;
  assert.is(await openAfterReading(), 24);
  await bucket.close();
});

test.run();
