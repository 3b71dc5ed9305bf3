import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { assertFailure, settledb, succeeds, testEach } from '../support/cli.js';
import { documentsOf, flipByte, smallStore } from '../support/damage.js';
import { checkpoint, folderContents, storePath } from '../support/store.js';

const ODD_KEY = 'b\x1b[2J\u009b';
const linesOf = (stdout) => stdout.trimEnd().split('\n');

/** `a` and the odd key are in the segment, and `c` is in the log. */
async function shop(damagedKey) {
  const { dir, lastOf } = await smallStore(async (bucket, docs) => {
    for (const key of ['a', ODD_KEY]) await docs.upsert(key, { key });
    await checkpoint(bucket);
    await docs.upsert('c', 3);
  });
  const { name, offset, valueAt } = lastOf(damagedKey ?? 'c');
  if (damagedKey !== undefined) flipByte(join(dir, name), valueAt);
  return { dir, file: join(dir, name), offset };
}

const CASES = {
  async 'verify passes a sound store'() {
    assert.is(await succeeds(['verify', (await shop()).dir]), 'No damage. 3 documents intact.\n');
  },
  async 'verify names the damage and the key, and exits with 4'() {
    const { dir, file, offset } = await shop(ODD_KEY);
    const { code, stdout } = await settledb(['verify', dir]);
    assert.equal(linesOf(stdout), [
      `damage: ${file} at offset ${offset}: bad value checksum`,
      'lost: _default._default "b\\u001b[2J\\u009b"',
      'Damage in 1 place. 2 documents intact. 1 lost.',
    ]);
    assert.is(code, 4);
  },
  async 'salvage copies the rest, and leaves the source as it was'() {
    const { dir, file, offset } = await shop(ODD_KEY);
    const [target, before] = [storePath(), folderContents(dir)];
    const { code, stdout } = await settledb(['salvage', dir, target, '--json']);
    assert.equal(
      linesOf(stdout).map((line) => JSON.parse(line)),
      [
        { type: 'damage', file, offset, reason: 'bad value checksum' },
        { type: 'lost', collection: '_default._default', key: ODD_KEY },
        { type: 'summary', damage: 1, documents: 2, doubtful: 0, lost: 1, isComplete: true },
      ],
    );
    assert.equal([code, (await documentsOf(target)).size, folderContents(dir)], [4, 2, before]);
  },
  async 'salvage refuses a target inside the source, even through a link'() {
    const { dir } = await shop();
    const [link, before] = [storePath(), folderContents(dir)];
    symlinkSync(dir, link, 'junction');
    assertFailure(await settledb(['salvage', dir, join(link, 'copy')]), 2, /is inside/);
    assert.equal(folderContents(dir), before);
  },
  async 'inspect lists a segment and marks the bad record'() {
    const { file, offset } = await shop(ODD_KEY);
    const items = linesOf(await succeeds(['inspect', file, '--json'])).map((line) =>
      JSON.parse(line),
    );
    assert.equal(
      items.map((item) => [item.offset, item.type, item.key, item.fault]),
      [
        [0, 'segment', undefined, undefined],
        [32, 'mutation', 'a', undefined],
        [offset, 'mutation', ODD_KEY, 'bad value checksum'],
      ],
    );
  },
  async 'inspect lists a log whose header and record are damaged'() {
    const { file, offset } = await shop();
    for (const at of [0, offset]) flipByte(file, at);
    const [log, frame, record] = linesOf(await succeeds(['inspect', file]));
    assert.match(log, /^ +0 log +store=\w{16} generation=2 fault="bad file header"$/);
    assert.match(frame, /^ +32 frame +bytes=108 records=1 firstCommit=3 /);
    assert.match(record, /^ +72 unreadable bytes=62$/);
  },
  async 'inspect refuses any other file'() {
    const manifest = join((await shop()).dir, 'manifest-a');
    assertFailure(await settledb(['inspect', manifest]), 2, /not a settledb log or segment/);
  },
};

const rows = Object.entries(CASES).map(([name, check]) => ({ name, check }));
testEach(test, rows, ({ check }) => check());

test.run();
