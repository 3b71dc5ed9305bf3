// Damage is announced wherever it is found, and a backup does not pass a loss on.
import { readFileSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { CorruptionError, IncompleteBackupError, open, RangeScan } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { settledb } from '../support/cli-in-process.js';
import {
  documentsOf,
  editFile,
  filesIn,
  flipByte,
  PARTS,
  rot,
  salvage,
  smallStore,
} from '../support/damage.js';
import { Failpoint, inRig, systemError } from '../support/rigged.js';
import { eventually } from '../support/stall.js';
import { checkpoint, inStore, noise, range, rejects, storePath } from '../support/store.js';

const OPTIONS = { vbuckets: 1, cacheBytes: 0, compactionThreshold: 1 };

/** The process warnings that `work` causes, which are then not printed. */
async function warningsOf(work) {
  const warnings = [];
  const listeners = process.listeners('warning');
  process.removeAllListeners('warning').on('warning', (warning) => warnings.push(warning));
  try {
    await work();
    await nextTurn();
    return warnings;
  } finally {
    process.removeAllListeners('warning');
    for (const listener of listeners) process.on('warning', listener);
  }
}

/** "key" has a superseded revision and a current one, and each is in the log or in the segment. */
function twoRevisions(checkpointAfter) {
  return smallStore(async (bucket, docs) => {
    await docs.upsert('other', 'intact');
    for (const version of ['first', 'second']) {
      await docs.upsert('key', version);
      if (version === checkpointAfter) await checkpoint(bucket);
    }
  });
}

const flip = (dir, record, field = 'valueAt') => flipByte(join(dir, record.name), record[field]);
const removeIndex = (dir) =>
  rmSync(
    join(
      dir,
      filesIn(dir).find((name) => name.endsWith('.idx')),
    ),
  );
const isDamage = (read, message = 'damaged') =>
  rejects(read, CorruptionError, 'CORRUPTION', message);

async function drain(items) {
  for await (const item of items) assert.ok(item);
}

const FINDERS = {
  open: { checkpointAfter: 'never', find: () => {} },
  get: { find: (_, docs) => isDamage(docs.get('key')) },
  scan: { find: (_, docs) => isDamage(docs.scan(new RangeScan())) },
  feed: { find: (bucket) => isDamage(drain(bucket.changes())) },
  backup: { find: (bucket) => isDamage(bucket.backup(storePath())) },
  'the load of a key lookup': { isHeader: true, find: (_, docs) => isDamage(docs.exists('other')) },
  compaction: { isHeader: true, find: (bucket) => isDamage(bucket.compact()) },
};

for (const [name, { checkpointAfter = 'second', isHeader, find }] of Object.entries(FINDERS)) {
  test(`damage found by ${name} gives one warning, and health is degraded`, async () => {
    const { dir, lastOf } = await twoRevisions(checkpointAfter);
    flip(dir, lastOf('key'), isHeader ? 'offset' : 'valueAt');
    if (isHeader) removeIndex(dir);
    const findTwice = async (bucket, docs) => {
      await find(bucket, docs);
      await find(bucket, docs);
      const { state, error } = bucket.stats().health;
      assert.equal([state, error?.file], ['degraded', join(dir, lastOf('key').name)]);
    };
    const warnings = await warningsOf(() => inStore(dir, findTwice, OPTIONS));
    assert.equal(
      warnings.map(({ code, offset }) => [code, offset]),
      [['CORRUPTION', lastOf('key').offset]],
    );
  });
}

test('damage found by a checkpoint goes to onError, and then to no warning', async () => {
  const check = async ({ bucket, docs, dir, errors }) => {
    await docs.upsert('key', 'to be harmed');
    await bucket.persisted();
    const log = join(
      dir,
      filesIn(dir).find((name) => name.endsWith('.log')),
    );
    flipByte(log, readFileSync(log).indexOf('harmed'));
    await checkpoint(bucket);
    assert.is(bucket.stats().health.state, 'degraded');
    assert.equal(
      errors.map(({ file }) => file),
      [log],
    );
  };
  assert.equal(await warningsOf(() => inRig(OPTIONS, check)), []);
});

test('warnings of damage are bounded, and leave room for one of another failure', async () => {
  const check = async (rig) => {
    const { bucket, docs, dir } = rig;
    await Promise.all(range(30).map((index) => docs.upsert(`${index}`, 'to be harmed')));
    await checkpoint(bucket);
    editFile(
      join(
        dir,
        filesIn(dir).find((name) => name.endsWith('.seg')),
      ),
      (bytes) => {
        for (let at; (at = bytes.indexOf('harmed')) !== -1;) bytes[at] = 0;
      },
    );
    for (const index of range(30)) await isDamage(docs.get(`${index}`));

    let attempts = 0;
    rig.at(Failpoint.CheckpointWrite, () => {
      if (++attempts < 3) throw systemError('EIO', 'write');
    });
    await docs.upsert('more', 1);
    await checkpoint(bucket).catch(() => {});
    await eventually(() => attempts >= 3, 'it has been tried again');
  };
  const warnings = await warningsOf(() => inRig({ ...OPTIONS, onError: undefined }, check));
  assert.equal(
    warnings.map(({ code }) => code),
    [...Array(10).fill('CORRUPTION'), 'STORAGE'],
  );
});

test('a degraded store still writes the tombstone of an expired document that is read', () =>
  inRig(OPTIONS, async (rig) => {
    await rig.docs.upsert('brief', 1, { expiry: 1000 });
    await rig.bucket.close();
    flipByte(join(rig.dir, 'manifest-b'), 40);
    const { bucket, docs } = await rig.open(OPTIONS);
    assert.is(bucket.stats().health.state, 'degraded');
    rig.aheadSeconds = 2000;
    assert.is((await docs.exists('brief')).exists, false);
    await docs.upsert('next', 1);
    await eventually(() => bucket.stats().tombstones === 1, 'it has a tombstone');
    assert.is((await rig.reopen(OPTIONS)).bucket.stats().health.state, 'ok');
  }));

const QUIET = { ...OPTIONS, onError() {} };
const bodyOf = async (dir, key) =>
  `${(await documentsOf(dir)).get(`_default._default/${key}`).body}`;

for (const [place, checkpointAfter, field] of [
  ['value in the log', 'first', 'valueAt'],
  ['value in a segment', 'second', 'valueAt'],
  ['header in a segment', 'second', 'offset'],
]) {
  test(`a backup refuses a damaged ${place}, until that document is replaced`, async () => {
    const { dir, lastOf } = await twoRevisions(checkpointAfter);
    flip(dir, lastOf('key'), field);
    const target = storePath();
    const refused = async (bucket) => {
      // Only a walk through the runs, as verify makes, can name a record whose head is damaged.
      const message =
        field === 'offset'
          ? /_default._default.*verify names it/
          : /"key" in _default._default.*salvage/;
      const error = await isDamage(bucket.backup(target), message);
      assert.equal(
        [error.file, error.offset],
        [join(dir, lastOf('key').name), lastOf('key').offset],
      );
    };
    await inStore(dir, refused, QUIET);
    await rejects(open(target), IncompleteBackupError, 'INCOMPLETE_BACKUP', target);
    const { documents, lost } = await salvage(dir);
    assert.equal(
      [[...documents.keys()], lost],
      [['_default._default/other'], ['_default._default/key']],
    );

    const replace = (bucket, docs) => docs.upsert('key', 'third').then(() => bucket.backup(target));
    await inStore(dir, replace, QUIET);
    assert.is(await bodyOf(target, 'key'), 'third');
  });
}

for (const checkpointAfter of ['never', 'first', 'second']) {
  test(`a backup reports and passes a damaged superseded record (checkpoint: ${checkpointAfter})`, async () => {
    const { dir, records } = await twoRevisions(checkpointAfter);
    flip(
      dir,
      records.find(({ key }) => key === 'key'),
    );
    const target = storePath();
    const backUp = (bucket) => bucket.backup(target).then(() => bucket.stats().health.state);
    assert.is(await inStore(dir, backUp, QUIET), 'degraded');
    assert.is(await bodyOf(target, 'key'), 'second');
  });
}

test('a backup reports and passes the damaged header of a tombstone that the index names', async () => {
  const { dir, lastOf } = await smallStore(async (bucket, docs) => {
    await docs.upsert('key', 'removed');
    await docs.remove('key');
    await docs.upsert('other', 'intact');
    await checkpoint(bucket);
  });
  flip(dir, lastOf('key'), 'offset');
  const target = storePath();
  const backUp = (bucket) => bucket.backup(target).then(() => bucket.stats().health.state);
  assert.is(await inStore(dir, backUp, QUIET), 'degraded');
  assert.equal([...(await documentsOf(target)).keys()], ['_default._default/other']);
});

const BEYOND_NAMING = {
  'a header in the log': ['never', (dir, record) => rot(dir, ...PARTS.head(record))],
  'a header with no index': [
    'second',
    (dir, record) => (flip(dir, record, 'offset'), removeIndex(dir)),
  ],
  'a segment that is cut short': [
    'second',
    (dir, { name, end }) => truncateSync(join(dir, name), end - 1),
  ],
};

for (const [name, [checkpointAfter, harm]] of Object.entries(BEYOND_NAMING)) {
  test(`a backup refuses ${name}`, async () => {
    const { dir, lastOf } = await twoRevisions(checkpointAfter);
    harm(dir, lastOf('key'));
    const refused = async (bucket) => {
      await isDamage(bucket.backup(storePath()), join(dir, lastOf('key').name));
      assert.is(bucket.stats().health.state, 'degraded');
    };
    await inStore(dir, refused, QUIET);
  });
}

test('a backup checks a value that lies across two of its steps', async () => {
  const { dir, lastOf } = await smallStore(async (bucket, docs) => {
    for (const key of ['a', 'b']) await docs.upsert(key, noise(9 << 20, key));
    await checkpoint(bucket);
  });
  const check = async (bucket) => {
    await bucket.backup(storePath());
    assert.is(bucket.stats().health.state, 'ok');
    flipByte(join(dir, lastOf('b').apart.name), lastOf('b').apart.end - 1);
    await isDamage(bucket.backup(storePath()), '"b"');
  };
  await inStore(dir, check, QUIET);
});

for (const checkpointAfter of ['never', 'second']) {
  test(`a command names a damaged place once (checkpoint: ${checkpointAfter})`, async () => {
    const { dir, lastOf } = await twoRevisions(checkpointAfter);
    flip(dir, lastOf('key'));
    for (const args of [
      ['get', dir, 'key'],
      ['scan', dir],
      ['backup', dir, storePath()],
    ]) {
      const { code, stderr } = await settledb(args);
      assert.match(stderr, /^settledb: (?!warning).* is damaged at offset .*\n$/);
      assert.is(code, 1);
    }
  });
}

test.run();
