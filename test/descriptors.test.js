import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { outputOf, program } from './support/child.js';
import { storePath } from './support/store.js';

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

test.run();
