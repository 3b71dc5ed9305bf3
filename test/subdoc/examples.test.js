import { readFileSync } from 'node:fs';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { outputOf } from '../support/child.js';
import { inStore, storePath } from '../support/store.js';

test('the examples in docs/subdocuments.md run as one program', async () => {
  const root = new URL('../..', import.meta.url);
  const page = readFileSync(new URL('docs/subdocuments.md', root), 'utf8');
  const dir = storePath();
  const source = [...page.matchAll(/^```js\n(.*?)^```/gms)]
    .map(([, code]) => code.replace("'./data'", JSON.stringify(dir)))
    .join('\n');
  await outputOf([process.execPath, '--input-type=module', '--eval', source], { cwd: root });
  assert.equal(await inStore(dir, (_bucket, docs) => docs.set('tags:42').values()), ['vip']);
});

test.run();
