import { symlinkSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { assertFailure, settledb, succeeds, testEach } from '../support/cli.js';
import { documentsOf, flipByte, smallStore } from '../support/damage.js';
import { checkpoint, folderContents, noise, range, storePath } from '../support/store.js';

const ODD_KEY = 'b\x1b[2J\u009b';
const linesOf = (stdout) => stdout.trimEnd().split('\n');
const itemsOf = async (file) =>
  linesOf(await succeeds(['inspect', file, '--json'])).map((line) => JSON.parse(line));

/** `a` and the odd key are in the segment, and `c` is in the log. */
async function shop(damagedKey) {
  const { dir, lastOf, frames } = await smallStore(async (bucket, docs) => {
    for (const key of ['a', ODD_KEY]) await docs.upsert(key, { key });
    await checkpoint(bucket);
    await docs.upsert('c', 3);
  });
  const { name, offset, valueAt, end } = lastOf(damagedKey ?? 'c');
  if (damagedKey !== undefined) flipByte(join(dir, name), valueAt);
  return { dir, file: join(dir, name), offset, end, frames };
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
    const items = await itemsOf(file);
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
    const { file, offset, end, frames } = await shop();
    for (const at of [0, offset]) flipByte(file, at);
    const [log, frame, record] = linesOf(await succeeds(['inspect', file]));
    assert.match(log, /^ +0 log +store=\w{16} generation=2 fault="bad file header"$/);
    assert.match(
      frame,
      new RegExp(`^ +32 frame +bytes=${frames[0].end - 32} records=1 firstCommit=3 `),
    );
    assert.match(record, new RegExp(`^ +72 unreadable bytes=${end - offset}$`));
  },
  async 'inspect lists a run, and goes on past a damaged block'() {
    const keys = range(130).map((index) => `key-${100 + index}`);
    const { dir, runs } = await smallStore(async (bucket, docs) => {
      await Promise.all(keys.map((key) => docs.upsert(key, 1)));
      await checkpoint(bucket);
      await docs.remove(keys[0]);
      await checkpoint(bucket);
    });
    const [file, newer] = runs.map(({ name }) => join(dir, name));
    assert.equal((await itemsOf(newer))[2], {
      offset: 32,
      type: 'removal',
      key: keys[0],
      collectionId: 0,
    });
    const sound = await itemsOf(file);
    assert.equal(
      sound.flatMap(({ key }) => key ?? []),
      keys,
    );

    const blocks = sound.filter(({ type }) => type === 'block');
    for (const at of [0, blocks[0].offset + 9, blocks[2].offset + 9]) flipByte(file, at);
    const items = await itemsOf(file);
    assert.equal(
      items.flatMap(({ key }) => key ?? []),
      keys.slice(64, 128),
    );
    assert.equal(
      items.filter(({ key }) => key === undefined).map(({ offset, type }) => [offset, type]),
      [
        [0, 'run'],
        [32, 'unreadable'],
        [blocks[1].offset, 'block'],
        [blocks[2].offset, 'unreadable'],
        [runs[0].directoryOffset, 'directory'],
      ],
    );
  },
  async 'inspect lists a value file by whichever map is intact'() {
    const { dir, lastOf, valueFiles } = await smallStore(async (bucket, docs) => {
      for (const key of ['a', 'b']) await docs.upsert(key, noise(3000, key));
      for (const key of ['c', 'd']) await docs.upsert(key, noise(2000, key));
      await checkpoint(bucket);
    });
    const [{ name, maps }] = valueFiles;
    const file = join(dir, name);
    const [, head] = await itemsOf(join(dir, lastOf('a').name));
    const listing = (faults) => [
      [0, 'values', undefined, undefined],
      [32, 'map', undefined, faults[0]],
      [lastOf('a').apart.offset, 'value', head.valueOrigin, undefined],
      [lastOf('b').apart.offset, 'value', lastOf('b').valuePosition, faults[1]],
      [maps[1].offset, 'map', undefined, faults[2]],
    ];
    const listed = async () =>
      (await itemsOf(file)).map(({ offset, type, origin, fault }) => [offset, type, origin, fault]);
    flipByte(file, maps[0].end - 1);
    assert.equal(await listed(), listing(['bad map of values']));
    flipByte(file, maps[0].end - 1);
    truncateSync(file, maps[1].offset - 1);
    assert.equal(
      await listed(),
      listing([undefined, 'the file is cut short', 'bad map of values']),
    );
  },
  async 'inspect refuses any other file'() {
    const manifest = join((await shop()).dir, 'manifest-a');
    assertFailure(
      await settledb(['inspect', manifest]),
      2,
      /not a settledb log, segment, run or value file/,
    );
  },
};

const rows = Object.entries(CASES).map(([name, check]) => ({ name, check }));
testEach(test, rows, ({ check }) => check());

test.run();
