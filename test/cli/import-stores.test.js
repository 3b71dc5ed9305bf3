import { spawnSync } from 'node:child_process';
import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Level } from 'level';
import { open as openLmdb } from 'lmdb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { assertFailure, createSmallStore, documentsIn, workspace } from '../support/cli.js';
import { settledb, testEach } from '../support/cli-in-process.js';

const test = suite('import --from');

const KINDS = { 0x02000000: 'json', 0x03000002: 'bytes', 0x04000004: 'string' };
const MANY = Array.from({ length: 1100 }, (_, n) => [`k${n}`, { n }]);

const level = (fill) => async (path) => {
  const db = new Level(path);
  await fill(db);
  await db.close();
};
const lmdb = (fill, options) => async (path) => {
  const db = openLmdb(path, options);
  await fill(db);
  await db.close();
};
const thenDamage = (make, pattern, damage) => async (path) => {
  await make(path);
  damage(
    join(
      path,
      readdirSync(path).find((name) => pattern.test(name)),
    ),
  );
};
const fillMany = (db) => Promise.all(MANY.map(([key, value]) => db.put(key, value)));

function filesUnder(folder) {
  return readdirSync(folder, { recursive: true })
    .filter((name) => name.startsWith('old') && statSync(join(folder, name)).isFile())
    .map((name) => [
      name,
      statSync(join(folder, name)).mtimeMs,
      readFileSync(join(folder, name), 'hex'),
    ]);
}

/** Imports the store that `make` writes, and checks that it is left as it was. */
async function importFrom({ from, make, source = 'old', args = [], stored }) {
  const { dir, folder } = workspace();
  if (stored) await createSmallStore(dir);
  await make(join(folder, source));
  const before = filesUnder(folder);
  const result = await settledb(['import', dir, '--from', from, join(folder, source), ...args]);
  assert.equal(filesUnder(folder), before);
  return { dir, result };
}

const sublevels = level(async (db) => {
  await db.put('a', '12');
  await db.put('b', 'é');
  await db.sublevel('users').put('a', '{"id":12345678901234567890}');
  await db
    .sublevel('shop')
    .sublevel('logos')
    .put('a', Buffer.from([255]), { valueEncoding: 'buffer' });
});

const putAll = (values) => (db) => Promise.all(values.map((value, n) => db.put(`k${n}`, value)));
const digitsAsJson = lmdb(putAll([5, 0, 3]), { encoding: 'json' });

const accepted = [
  {
    name: 'digits are read in the encoding that is named',
    from: 'lmdb',
    make: digitsAsJson,
    args: ['--value-encoding', 'json'],
    stored: {
      '_default._default/k0': 'json 5',
      '_default._default/k1': 'json 0',
      '_default._default/k2': 'json 3',
    },
  },
  {
    name: 'small MessagePack numbers are not taken for text',
    from: 'lmdb',
    make: lmdb(putAll([53, 3])),
    stored: { '_default._default/k0': 'json 53', '_default._default/k1': 'json 3' },
  },
  {
    name: 'sublevels become collections, each with its own encoding',
    from: 'level',
    make: sublevels,
    notes: /"shop!logos" goes to shop\.logos: 1 key as utf8, values as binary/,
    stored: {
      '_default._default/a': 'string 12',
      '_default._default/b': 'string é',
      '_default.users/a': 'json {"id":12345678901234567890}',
      'shop.logos/a': 'bytes ff',
    },
  },
  {
    name: 'sublevels in one collection keep their prefixes',
    from: 'level',
    make: sublevels,
    args: '-c all --database users --database shop!logos --key-encoding hex'.split(' '),
    stored: {
      '_default.all/!users!61': 'json {"id":12345678901234567890}',
      '_default.all/!shop!!logos!61': 'bytes ff',
    },
  },
  {
    name: 'named databases become collections, each with its own encodings',
    from: 'lmdb',
    args: ['--compressed'],
    make: lmdb(async (db) => {
      await db.put('minus', -1);
      await db.put('bytes', Buffer.alloc(46, 1));
      const shared = db.openDB('a.shared', { sharedStructuresKey: Symbol.for('structures') });
      await shared.put('k', { at: new Date(0), n: 2n ** 63n - 1n, no: undefined });
      await db.openDB('versions', { useVersions: true, encoding: 'json' }).put('k', { a: 1 }, 7);
      await db.openDB('packed', { compression: true }).put('k', 'x'.repeat(2000));
      await db.openDB('integers', { keyEncoding: 'uint32', encoding: 'string' }).put(0, 'zero');
      await db.openDB('tuples').put(['a', 1.5], [null]);
    }),
    notes: /a Date becomes an ISO 8601 string/,
    stored: {
      '_default._default/minus': 'json -1',
      '_default._default/bytes': `bytes ${'01'.repeat(46)}`,
      'a.shared/k': 'json {"at":"1970-01-01T00:00:00.000Z","n":9223372036854775807}',
      '_default.versions/k': 'json {"a":1}',
      '_default.packed/k': `string ${'x'.repeat(2000)}`,
      '_default.integers/0': 'string zero',
      '_default.tuples/["a",1.5]': 'json [null]',
    },
  },
  {
    name: 'a single LMDB file, with versions and many keys',
    from: 'lmdb',
    source: 'old.mdb',
    args: ['--versioned'],
    make: lmdb(fillMany, { useVersions: true }),
    stored: Object.fromEntries(
      MANY.map(([key, { n }]) => [`_default._default/${key}`, `json {"n":${n}}`]),
    ),
  },
];

testEach(test, accepted, async (row) => {
  const { dir, result } = await importFrom(row);
  assert.is(result.code, 0, result.stderr);
  assert.match(result.stderr, row.notes ?? /^(settledb: note: .*\n)+$/);
  const stored = Object.entries(await documentsIn(dir)).map(([id, { body, flags }]) => [
    id,
    `${KINDS[flags]} ${body.toString(KINDS[flags] === 'bytes' ? 'hex' : 'utf8')}`,
  ]);
  assert.equal(Object.fromEntries(stored), row.stored);
});

const refused = [
  {
    name: 'digits that are JSON and MessagePack alike',
    from: 'lmdb',
    make: digitsAsJson,
    error: /--value-encoding msgpack or json or string/,
  },
  {
    name: 'letters that are text and MessagePack alike',
    from: 'lmdb',
    make: lmdb(putAll(['y', 'n']), { encoding: 'string' }),
    error: /--value-encoding msgpack or string/,
  },
  {
    name: 'strings that are all JSON numbers',
    from: 'level',
    make: level(putAll(['12', '90210'])),
    error: /--value-encoding json or string/,
  },
  {
    name: 'bytes that happen to be UTF-8',
    from: 'level',
    make: level((db) => db.put('k', Buffer.from([0, 0, 0, 7]), { valueEncoding: 'buffer' })),
    error: /--value-encoding string or binary/,
  },
  {
    name: 'a binary key after good ones',
    from: 'level',
    make: level((db) =>
      Promise.all([db.put('a', '1'), db.put(Buffer.from([255]), '1', { keyEncoding: 'buffer' })]),
    ),
    error: /key "0xff" in the main database: .*--key-encoding hex/,
  },
  {
    name: 'a damaged LevelDB log',
    from: 'level',
    make: thenDamage(sublevels, /\.log$/, (file) =>
      writeFileSync(file, readFileSync(file).fill(9, 20, 21)),
    ),
    error: /log is damaged.*checksum/,
  },
  { name: 'the other kind of store', from: 'lmdb', make: sublevels, error: /not an LMDB folder/ },
  {
    name: 'keys that would collide',
    from: 'lmdb',
    make: lmdb((db) => Promise.all([db.put(1, 1), db.put('1', 1)])),
    error: /key "1" .*--key-encoding json/,
  },
  {
    name: 'a value that JSON cannot hold',
    from: 'lmdb',
    make: lmdb((db) => db.put('k', { photo: Buffer.from([1]) })),
    error: /key "k" .*no form for its Buffer/,
  },
  {
    name: 'several values under a key',
    from: 'lmdb',
    make: lmdb((db) => db.openDB('index', { dupSort: true }).put('k', 1)),
    error: /"index" .*dupSort/,
  },
  {
    name: 'an LMDB file that is cut short',
    from: 'lmdb',
    make: thenDamage(lmdb(fillMany), /^data/, (file) =>
      truncateSync(file, statSync(file).size / 2),
    ),
    error: /damaged/,
  },
];

testEach(
  test,
  refused.map((row) => ({ ...row, name: `refuses ${row.name}, and creates nothing` })),
  async (row) => {
    const { dir, result } = await importFrom(row);
    assertFailure(result, 1, row.error);
    assert.not(existsSync(dir));
  },
);

testEach(
  test,
  Object.entries({ level, lmdb }).map(([from, store]) => ({
    name: `refuses a ${from} store that is open`,
    from,
    store,
  })),
  async ({ from, store }) => {
    const { dir, folder } = workspace();
    const source = join(folder, 'old');
    await store(async (db) => {
      await db.put('a', 'b');
      assertFailure(
        await settledb(['import', dir, '--from', from, source]),
        1,
        /has this store open/,
      );
    })(source);
  },
);

const inCheckout = (...names) => join(fileURLToPath(new URL('../..', import.meta.url)), ...names);

function linkPackage(folder, name) {
  mkdirSync(join(folder, 'node_modules', name, '..'), { recursive: true });
  symlinkSync(inCheckout('node_modules', name), join(folder, 'node_modules', name));
}

/** The command of a copy of settledb that has only the packages which it depends on. */
function bareCommand() {
  const { folder } = workspace();
  for (const part of ['engine', 'compaction', 'wal', 'format'])
    cpSync(inCheckout('dist', part), join(folder, 'dist', part), { recursive: true });
  cpSync(inCheckout('package.json'), join(folder, 'package.json'));
  const { dependencies } = JSON.parse(readFileSync(inCheckout('package.json')));
  for (const name of Object.keys(dependencies)) linkPackage(folder, name);
  return join(folder, 'dist', 'engine', 'cli', 'main.js');
}

test('takes level and lmdb from the project, and says so when it lacks them', async () => {
  const command = bareCommand();
  for (const [from, store] of Object.entries({ level, lmdb })) {
    const { dir, folder } = workspace();
    await store((db) => db.put('a', 'text'))(join(folder, 'old'));
    const run = () => {
      const args = [command, 'import', dir, '--from', from, 'old'];
      const result = spawnSync(process.execPath, args, { cwd: folder, env: {}, encoding: 'utf8' });
      return { ...result, code: result.status };
    };
    assertFailure(run(), 1, `npm install ${from}`);
    assert.not(existsSync(dir));
    linkPackage(folder, from);
    assert.match(run().stdout, 'Imported 1 document');
  }
});

test('refuses to import into the source', async () => {
  const { folder } = workspace();
  const result = await settledb(['import', join(folder, 'a', 'b'), '--from', 'level', folder]);
  assertFailure(result, 2, /another folder/);
  assert.equal(readdirSync(folder), []);
});

test.run();
