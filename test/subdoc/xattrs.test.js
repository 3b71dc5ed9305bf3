import { LookupInMacro, LookupInSpec, MutateInMacro, MutateInSpec, StoreSemantics } from 'settledb';
import * as assert from 'uvu/assert';
import { checkpoint, inStore, storePath } from '../support/store.js';
import { lookUp, refuses, storeSuite, XATTR } from '../support/subdoc.js';

const test = storeSuite('xattrs');
const { upsert, remove, increment, arrayAppend, arrayAddUnique } = MutateInSpec;
const get = (path) => LookupInSpec.get(path, XATTR);
const set = (path, value) => upsert(path, value, { xattr: true, createPath: true });
const UPSERT = { storeSemantics: StoreSemantics.Upsert };
const DELETED = { accessDeleted: true };
const PAST = new Date('2001-01-01');
/** The published check value of CRC-32C, that of "123456789". */
const CHECK_CRC = '0xe3069283';
const hex = (number) => `0x${BigInt(number).toString(16).padStart(16, '0')}`;

test('they stay out of the body, and work on one that is not JSON', async ({ docs, key }) => {
  const bytes = Buffer.from([0, 0xff]);
  await docs.upsert(key, bytes);
  await refuses(docs.mutateIn(key, [upsert('audit.by', 'ann', XATTR)]), 'PathNotFound');
  await docs.mutateIn(key, [set('audit.by', 'ann'), set('_sync', [1]), set('__proto__', 2)]);
  assert.equal((await docs.get(key)).content, bytes);
  const specs = [get('audit'), get('_sync[0]'), get('__proto__'), get('other'), get('$XTOC')];
  specs.push(LookupInSpec.count('_sync', XATTR), LookupInSpec.exists('other', XATTR));
  assert.equal(await lookUp(docs, key, specs), [
    { by: 'ann' },
    1,
    2,
    'PathNotFoundError',
    ['__proto__', '_sync', 'audit'],
    1,
    false,
  ]);
  await docs.mutateIn(
    key,
    ['audit', '_sync', '__proto__'].map((name) => remove(name, XATTR)),
  );
  assert.equal(await lookUp(docs, key, [get('$XTOC'), get('$document.datatype')]), [[], ['raw']]);
});

test('every other write keeps them', async ({ docs, key, bucket }) => {
  await docs.mutateIn(key, [set('user', 1)], UPSERT);
  const writes = [
    () => docs.upsert(key, 1),
    () => docs.binary().increment(key, 1),
    () => docs.binary().append(key, '0'),
    () => docs.touch(key, 100),
    () => docs.replace(key, {}),
    () => docs.update(key, () => ({ padding: 'x'.repeat(5000) })),
    () => bucket.batch().upsert(docs, key, {}).commit(),
    () => docs.mutateIn(key, [upsert('', [])]),
    () => docs.list(key).push(1),
  ];
  for (const write of writes) {
    await write();
    assert.equal(await lookUp(docs, key, [get('user')]), [1], `${write}`);
  }
});

test('their specs run first, results keep the order given, and a failure undoes both', async ({
  docs,
  key,
}) => {
  const specs = [increment('n', 1), increment('n', 10, XATTR), increment('n', 1)];
  const { content, cas } = await docs.mutateIn(key, specs, UPSERT);
  assert.equal(
    content.map(({ value }) => value),
    [1, 10, 2],
  );
  const both = docs.mutateIn(key, [remove('z'), MutateInSpec.insert('n', 1, XATTR)]);
  assert.is((await refuses(both, 'PathExists')).specIndex, 1);
  await refuses(docs.mutateIn(key, [set('n', 0), remove('z')]), 'PathNotFound');
  assert.equal(await lookUp(docs, key, [LookupInSpec.get('n'), get('n'), get('$document.CAS')]), [
    2,
    10,
    hex(cas),
  ]);
});

test('a key has at most 15 bytes and starts with no punctuation', async ({ docs, key }) => {
  await docs.upsert(key, {});
  for (const name of ['k'.repeat(15), 'é'.repeat(7), '9', '_s', 'a-b']) {
    await docs.mutateIn(key, [set(`${name}.x`, 1)]);
    assert.equal(await lookUp(docs, key, [get(name)]), [{ x: 1 }]);
  }
  const bad = [
    'k'.repeat(16),
    'é'.repeat(8),
    '',
    '_',
    '_.a',
    '$',
    '$own',
    '-a',
    '[0]',
    '.a',
    '\t',
    '`a`',
  ];
  for (const path of bad) {
    await refuses(docs.mutateIn(key, [set(path, 1)]), 'InvalidArgument', 'xattr');
    await refuses(docs.lookupIn(key, [get(path)]), 'InvalidArgument', 'xattr');
  }
  await refuses(docs.mutateIn(key, [remove('', XATTR)]), 'InvalidArgument', 'xattr');
  await refuses(docs.mutateIn(key, [set('a..b', 1)]), 'PathInvalid');
  for (const path of ['$document.exptime', '$XTOC', '$vbucket']) {
    await refuses(docs.mutateIn(key, [set(path, 1)]), 'InvalidArgument', 'read-only');
  }
});

test('together they may take 1 MiB', async ({ docs, key }) => {
  const half = 'x'.repeat(2 ** 19 - 8);
  await docs.mutateIn(key, [set('a', half), set('b', half)], UPSERT);
  await refuses(docs.mutateIn(key, [set('b', `${half}x`)]), 'ValueTooLarge', '1 MiB');
  assert.equal(await lookUp(docs, key, [get('b')]), [half]);
});

test('$document and its macros describe the revision', async ({ docs, key }) => {
  await docs.upsert(key, 123456789);
  const { cas, seqno, rev, token } = await docs.mutateIn(key, [set('a', 1)], {
    expiry: new Date(4e12),
  });
  const expected = {
    CAS: hex(cas),
    vbucket_uuid: hex(token.toJSON().partition_uuid),
    seqno: hex(seqno),
    revid: `${rev}`,
    exptime: 4e9,
    flags: 0x0200_0000,
    value_bytes: 9,
    value_crc32c: CHECK_CRC,
    datatype: ['json', 'xattr'],
    deleted: false,
    last_modified: cas.slice(0, -9),
  };
  const macros = {
    Document: expected,
    Expiry: 4e9,
    Cas: expected.CAS,
    SeqNo: expected.seqno,
    LastModified: expected.last_modified,
    IsDeleted: false,
    ValueSizeBytes: 9,
    RevId: expected.revid,
  };
  const specs = Object.keys(macros).map((name) => LookupInSpec.get(LookupInMacro[name]));
  assert.equal(await lookUp(docs, key, specs), Object.values(macros));
  assert.equal(await lookUp(docs, key, [get('$document.value_crc32c'), get('$document.z')]), [
    CHECK_CRC,
    'PathNotFoundError',
  ]);

  await docs.upsert(key, 'x'.repeat(5000));
  assert.equal(await lookUp(docs, key, [get('$document.datatype'), get('$document.value_bytes')]), [
    ['snappy', 'xattr'],
    5000,
  ]);
});

test('$vbucket has the clock', async ({ docs, key }) => {
  const before = Math.floor(Date.now() / 1000);
  await docs.upsert(key, {});
  const [{ HLC }] = await lookUp(docs, key, [get('$vbucket')]);
  assert.equal([HLC.mode, typeof HLC.now], ['real', 'string']);
  assert.ok(HLC.now >= before && HLC.now <= Date.now() / 1000);
});

test('$document does not give away the CAS of a locked document', async ({ docs, key }) => {
  const written = await docs.upsert(key, {});
  const lock = await docs.getAndLock(key, 10);
  const { cas, content } = await docs.lookupIn(key, [get('$document.CAS')]);
  assert.is(content[0].value, hex(cas));
  assert.not([written.cas, lock.cas].includes(cas));
});

test('macros store the CAS, seqno and checksum of their own mutation', async ({ docs, key }) => {
  const specs = [
    upsert('m.cas', MutateInMacro.Cas),
    arrayAppend('m.seqnos', MutateInMacro.SeqNo),
    upsert('m.crc', MutateInMacro.ValueCrc32c),
    set('m.plain', '${Mutation.CAS}'),
    upsert('', 123456789),
  ];
  const results = await Promise.all([1, 2, 3].map(() => docs.mutateIn(key, specs, UPSERT)));
  const reversed = Buffer.from(hex(results[2].cas).slice(2), 'hex').reverse().toString('hex');
  const seqnos = results.map(({ seqno }) => hex(seqno));
  assert.equal(await lookUp(docs, key, [get('m')]), [
    { cas: `0x${reversed}`, seqnos, crc: CHECK_CRC, plain: '${Mutation.CAS}' },
  ]);
});

test('a macro is refused where it would not be expanded', async ({ docs, key }) => {
  const refusals = [
    [arrayAddUnique('a', MutateInMacro.Cas), 'takes no macro'],
    [increment('a', MutateInMacro.SeqNo), 'takes no macro'],
    [upsert('a', new MutateInMacro('${Mutation.other}')), 'unknown macro'],
  ];
  for (const [spec, message] of refusals) {
    await refuses(docs.mutateIn(key, [spec], UPSERT), 'InvalidArgument', message);
  }
  assert.throws(() => set('a', { cas: MutateInMacro.Cas }), /must be the whole value/);
  assert.throws(() => set('a', LookupInMacro.Cas), /is a LookupInMacro/);
});

const endings = {
  remove: (docs, key) => docs.remove(key),
  mutateIn: (docs, key) => docs.mutateIn(key, [remove('')]),
  expiry: (docs, key) => docs.touch(key, PAST),
};

for (const [name, end] of Object.entries(endings)) {
  test(`after ${name} the tombstone has the system xattrs, and its successor none`, async () => {
    const dir = storePath();
    const check = async (docs) => {
      const specs = [get('_sys'), get('user'), get('$XTOC'), get('$document.deleted')];
      specs.push(LookupInSpec.get('a'), LookupInSpec.get(''));
      await refuses(docs.lookupIn('marked', specs), 'DocumentNotFound');
      await refuses(docs.lookupIn('never', specs, DELETED), 'DocumentNotFound');
      const rest = [true, 'DocumentNotJsonError', Buffer.alloc(0)];
      const gone = 'PathNotFoundError';
      assert.equal(await lookUp(docs, 'marked', specs, DELETED), [1, gone, ['_sys'], ...rest]);
      assert.equal(await lookUp(docs, 'bare', specs, DELETED), [gone, gone, [], ...rest]);
    };
    await inStore(dir, async (_bucket, docs) => {
      await docs.mutateIn('marked', [set('_sys', 1), set('user', 2), upsert('a', 3)], UPSERT);
      await docs.mutateIn('bare', [set('user', 2)], UPSERT);
      await Promise.all([end(docs, 'marked'), end(docs, 'bare')]);
      await check(docs);
    });
    await inStore(dir, async (bucket, docs) => {
      await check(docs);
      await checkpoint(bucket);
      await check(docs);
    });
    await inStore(dir, async (_bucket, docs) => {
      await check(docs);
      await docs.mutateIn('marked', [upsert('a', 1)], UPSERT);
      assert.equal(
        await lookUp(docs, 'marked', [get('$XTOC'), get('$document.deleted')], DELETED),
        [[], false],
      );
    });
  });
}

test('a removal can leave a system xattr in the tombstone', async ({ docs, key }) => {
  await docs.upsert(key, { a: 1 });
  const specs = [remove(''), upsert('_seqno', MutateInMacro.SeqNo), set('user', 1)];
  const { cas, seqno } = await docs.mutateIn(key, specs);
  const result = await docs.lookupIn(key, [get('_seqno'), get('$XTOC')], DELETED);
  assert.equal(
    [result.cas, ...result.content.map(({ value }) => value)],
    [cas, hex(seqno), ['_seqno']],
  );
});

test.run();
