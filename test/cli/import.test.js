import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync, existsSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { runImport } from '../../dist/engine/cli/import/importer.js';
import { Input } from '../../dist/engine/cli/import/input.js';
import {
  assertFailure,
  BIN,
  createSmallStore,
  documentsIn,
  textsIn,
  workspace,
  settledb as spawned,
} from '../support/cli.js';
import { settledb, succeeds, testEach } from '../support/cli-in-process.js';

const test = suite('import');

const [ADA, BOB] = ['{"id":"007","name":"Ada, é"}', '{"id":"8","name":"B \\"b\\" ]}"}'];
const PEOPLE = { '007': ADA, 8: BOB };
const pretty = (json) => JSON.stringify(JSON.parse(json), null, 2).replaceAll('\n', '\r\n');
const csv = (delimiter, end = '\n') =>
  ['id~name', '007~"Ada, é"', '8~"B ""b"" ]}"'].join(end).replaceAll('~', delimiter);

const accepted = [
  { name: 'JSON Lines', file: 'a.jsonl', input: `${ADA}\n\n${BOB}` },
  {
    name: 'a pretty array with a BOM',
    file: 'A.JSON',
    input: `\uFEFF${pretty(`[${ADA},${BOB}]`)}`,
  },
  { name: 'pretty objects on standard input', input: `${pretty(ADA)}\n${pretty(BOB)}\n` },
  { name: 'CSV on standard input', input: csv(',') },
  {
    name: 'CSV from Excel',
    file: 'A.CSV',
    input: `\uFEFFsep=;\r\n;;\r\n${csv(';', ';\r\n')};\r\n`,
  },
  { name: 'tabs, joined twice', file: 'a.txt', input: `${csv('\t', '\r')}\n${csv('\t')}` },
  { name: 'CSV padded with spaces', file: 'a.csv', input: csv(', ') },
  { name: 'a chosen delimiter', input: csv(':'), args: ['--delimiter', ':'] },
  { name: 'one column', input: 'id\na;b\n', stored: { 'a;b': '{"id":"a;b"}' } },
  {
    name: 'odd CSV headers',
    input: '[x],ID,__proto__\n1,12345678901234567890,3\n',
    args: ['--format', 'csv'],
    stored: { '12345678901234567890': '{"[x]":"1","ID":"12345678901234567890","__proto__":"3"}' },
  },
  {
    name: '--infer-types, which keeps every digit',
    input: 'id,a,b,c,d,e,f,g,h\n1,-1.50,007,12345678901234567890,TRUE,, 1.5E+03,12E3,1e+999\n',
    args: ['--infer-types'],
    stored: {
      1: '{"id":1,"a":-1.50,"b":"007","c":"12345678901234567890","d":true,"e":"","f":1.5E+03,"g":"12E3","h":"1e+999"}',
    },
  },
  {
    name: 'long numbers, in values and in keys',
    input: '{"x": {"id": 1}, "i\\u0064": 12345678901234567891, "n": 1.10}',
    stored: { '12345678901234567891': '{"x":{"id":1},"i\\u0064":12345678901234567891,"n":1.10}' },
  },
  {
    name: 'nested fields, counters and escapes in a key',
    input: '{"a":{"b.c":1.50},"5%":true}\n'.repeat(2),
    key: '%%%a.`b.c`%##%5%%%:#MONO_INCR#:#MONO_INCR[9]#',
    stored: {
      '%1.50#true:1:9': '{"a":{"b.c":1.50},"5%":true}',
      '%1.50#true:2:10': '{"a":{"b.c":1.50},"5%":true}',
    },
  },
];

testEach(
  test,
  accepted.map((row) => ({ ...row, name: `reads ${row.name}` })),
  async ({ file: name, input, key = '%id%', args = [], stored = PEOPLE }) => {
    const { dir, file } = workspace();
    await createSmallStore(dir);
    const source = name === undefined ? [] : [file(name, input)];
    await succeeds(['import', dir, ...source, '--key', key, ...args], name ? '' : input);
    assert.equal(await textsIn(dir), stored);
  },
);

const noted = [
  {
    name: 'skips a title with other delimiters and stray quotes',
    input: `Café "5, 6" | 7"\r\n${csv(';', '\r\n')}`,
    notes: [/line 2: this is taken as the header.*"Café/],
  },
  {
    name: 'skips export details as wide as the table',
    input: `sep=,\nExported,"1\nMay"\nBy,Ada\n,\n${csv(', ').replace('id', '"id"')}`,
    notes: [/line 6: this is taken as the header.*"Exported"/],
  },
  ...['People, 2024\n\n', 'People;\n# May\n'].map((title) => ({
    name: `skips ${JSON.stringify(title)} when the key has no fields`,
    input: title + csv(';'),
    key: '#MONO_INCR#',
    stored: { 1: ADA, 2: BOB },
    notes: [/taken as the header.*"People/],
  })),
  {
    name: 'tells of doubtful numbers once a column',
    input: 'id;a;b;c\nx;1,5;01;1.234\ny;2,5;2;2.5\n',
    args: ['--infer-types'],
    stored: {
      x: '{"id":"x","a":"1,5","b":"01","c":1.234}',
      y: '{"id":"y","a":"2,5","b":2,"c":2.5}',
    },
    notes: [
      /line 2: "1,5" in the column "a" stays a string/,
      /line 2: "01" in the column "b" stays a string/,
    ],
  },
];

testEach(test, noted, async ({ input, key = '%id%', args = [], stored = PEOPLE, notes }) => {
  const { dir } = workspace();
  await createSmallStore(dir);
  const { code, stderr } = await settledb(['import', dir, '-k', key, ...args], input);
  const lines = stderr.trimEnd().split('\n');
  notes.forEach((note, index) => assert.match(lines[index], note));
  assert.is(lines.length, notes.length);
  assert.is(code, 0);
  assert.equal(await textsIn(dir), stored);
});

test('names the line of a byte that is not UTF-8, far into a file', async () => {
  const { dir, file } = workspace();
  const good = Buffer.from(`id,a\n${`1,${'€'.repeat(99)}\n`.repeat(1000)}`);
  const path = file('a.csv', Buffer.concat([good, Buffer.from('2,é\n3,x\n', 'latin1')]));
  assertFailure(await settledb(['import', dir, path, '-k', '%id%']), 1, /line 1002: .*not UTF-8/);
});

test('#UUID# gives each record its own key, in a new collection', async () => {
  const { dir } = workspace();
  await succeeds(['import', dir, '-k', '#UUID#', '-c', 'a.b'], '[{},{}]');
  const ids = Object.keys(await documentsIn(dir));
  assert.is(ids.length, 2);
  for (const id of ids) assert.match(id, /^a\.b\/[0-9a-f-]{36}$/);
});

test('draws a progress bar when standard error is a terminal', async () => {
  const { dir, file } = workspace();
  const asTerminal = ['--import', 'data:text/javascript,process.stderr.isTTY=true'];
  const result = await spawned(['import', dir, file('a.jsonl', ADA), '-k', '%id%'], '', asTerminal);
  assert.match(result.stderr, /\[-+\] 0% +0 documents, checking 0 B of \d+ B/);
  assert.not.match(result.stderr, '\x1b8', 'restoring the cursor would erase notes');
  assert.is(result.stdout, 'Imported 1 document; 0 keys overwritten.\n');
});

test('Ctrl-C before the input has ended stores nothing, says so, and ends by that signal', async () => {
  const { dir } = workspace();
  await createSmallStore(dir);
  const child = spawn(process.execPath, [BIN, 'import', dir, '-k', '#MONO_INCR#']);
  // More than the pipe holds, so the import is under way. The input never ends.
  const records = `{"a":"${'x'.repeat(1000)}"}\n`.repeat(1500);
  await new Promise((resolve) => child.stdin.write(records, resolve));
  child.kill('SIGINT');
  const [stderr, [, signal]] = await Promise.all([text(child.stderr), once(child, 'close')]);
  assert.equal(await documentsIn(dir), {});
  assert.is(stderr, 'settledb: standard input: interrupted (nothing imported)\n');
  assert.is(signal, 'SIGINT');
});

test('an import that is interrupted while it writes says how much it has kept', async () => {
  const { dir } = workspace();
  const interruption = new AbortController();
  async function* entries() {
    for (let key = 0; ; key++) {
      if (key === 3) interruption.abort(new Error('interrupted'));
      const document = {
        key: `${key}`,
        body: Buffer.from('1'),
        flags: 0,
        expiry: 0,
        xattrs: new Map(),
      };
      yield { collection: { scope: '_default', name: '_default' }, document };
    }
  }
  await createSmallStore(dir);
  const source = { name: 'input', entries: entries(), cancel() {} };
  const error = await runImport(dir, {}, source, interruption.signal).catch((reason) => reason);
  assert.is(error.message, 'input: interrupted (3 documents imported)');
  assert.equal(Object.keys(await textsIn(dir)).sort(), ['0', '1', '2']);
});

test('a file that changes between the check and the writes is refused', async () => {
  const path = workspace().file('a.jsonl', ADA);
  const input = await Input.open(path);
  assert.is(await text(input.chunks()), ADA);
  appendFileSync(path, BOB);
  assert.match((await text(input.chunks()).catch((error) => error)).message, 'changed');
  input.close();
});

const many = Array.from({ length: 5000 }, (_, n) => ({ id: `${n % 1500}`, n: `é\\"\n€${n}` }));
const manyRows = many.map(({ id, n }) => `${id},"${n.replaceAll('"', '""')}"`);

testEach(
  test,
  [
    { name: 'the last of many JSON records wins', input: JSON.stringify(many, null, 1) },
    { name: 'the last of many CSV rows wins', input: ['id,n', ...manyRows].join('\r\n') },
  ],
  async ({ input }) => {
    const { dir } = workspace();
    await createSmallStore(dir);
    const report = await succeeds(['import', dir, '-k', '%id%'], input);
    assert.is(report, 'Imported 5,000 documents; 3,500 keys overwritten.\n');
    const last = Object.fromEntries(many.map((record) => [record.id, JSON.stringify(record)]));
    assert.equal(await textsIn(dir), last);
  },
);

const ONE = '{"id":1}\n';
const EXPORTED = '{"collection":"c","key":"1","flags":0,"json":1}\n';

const refused = [
  { name: 'bad JSON', input: `${ONE}\n{"id":2,}\n{"id":3}`, error: /line 3: .*not valid JSON/ },
  { name: 'an unclosed record', input: `${ONE}{"id":2\n{"id":3}`, error: /line 2: .*never closed/ },
  { name: 'an array cut short', input: '[{\n"id":1},\n', error: /line 3: .*array is closed/ },
  { name: 'a value that is no object', input: `[${ONE},2]`, error: /line 2: expected a JSON obj/ },
  { name: 'deep nesting', input: `${ONE}{"a":${'['.repeat(1000)}`, error: /line 2: .*1,000 lev/ },
  { name: 'a missing key field', input: `${ONE}{"a":1}`, error: /line 2: .*missing; found "a"/ },
  { name: 'a long key', input: `${ONE}{"id":"${'k'.repeat(251)}"}{"id":3}`, error: /line 2.*250/ },
  { name: 'an empty key', input: 'id,a\n1,x\n,y\n', error: /line 3: every key field is empty/ },
  { name: 'a short row', input: 'id,a\r\n1,"x\r\ny"\r\n\r\n2\r\n', error: /line 5: .*1 cell,/ },
  { name: 'an unclosed quote', input: 'id,a\n1,x\n2,"y\n3,z\n', error: /line 3: .*never closed/ },
  { name: 'text after a quote', input: 'id,a\n1,x\n2,"5" nail\n', error: /line 3: text follows/ },
  {
    name: 'what may be a title or the header of one column',
    input: 'Report\nMay\nid;a\n1;x\n',
    args: ['-k', '#UUID#'],
    error: /line 1: "Report" could be a title/,
  },
  {
    name: "a value that spells the key field's name",
    input: 'n,kind\n1,id\n2,x\n',
    error: /line 2: .*starts with "n" looks like the header/,
  },
  { name: 'a repeated column', input: 'id,id\n1,2\n', error: /two columns/ },
  {
    name: 'rival delimiters',
    input: 'id,a;b\n1,2;3\n',
    args: ['-k', '#UUID#'],
    error: /--delimiter/,
  },
  {
    name: 'Latin-1',
    input: Buffer.from('id\né\n', 'latin1'),
    error: /line 2: .*not UTF-8/,
  },
  { name: 'an empty export', input: '', args: [], error: /is empty/ },
  { name: 'records with no --key', input: ONE, args: [], error: /--key/ },
  {
    name: 'an export with an unknown member',
    input: EXPORTED + EXPORTED.replace('{', '{"extra":1,'),
    args: [],
    error: /line 2: "extra" is unknown/,
  },
  {
    name: 'an export with bad base64',
    input: EXPORTED + EXPORTED.replace('"json":1', '"base64":"a?b"'),
    args: [],
    error: /line 2: "base64"/,
  },
  ...[
    ['is not JSON', '["a","{"]', /line 2: the xattr "a" is not JSON/],
    ['is a lone underscore', '["_","1"]', /line 2: "_" is not an xattr's name/],
    ['has a name of 16 bytes', '["éééééééé","1"]', /line 2: "é{8}" is not an xattr's name/],
    ['is virtual', '["$document","1"]', /line 2: "\$document" is not an xattr's name/],
    ['is too large', `["a","${'1'.repeat(1 << 20)}"]`, /line 2: .*1 MiB/],
  ].map(([fault, pair, error]) => ({
    name: `an xattr that ${fault}`,
    input: EXPORTED + EXPORTED.replace('{', `{"xattrs":[${pair}],`) + EXPORTED,
    args: [],
    error,
  })),
];

testEach(
  test,
  refused.map((row) => ({ ...row, name: `refuses ${row.name}, and creates nothing` })),
  async ({ input, args = ['-k', '%id%'], error }) => {
    const { dir } = workspace();
    const result = await settledb(['import', dir, ...args], input);
    assertFailure(result, 1, error);
    assert.match(result.stderr, '(nothing imported)');
    assert.not(existsSync(dir));
  },
);

test.run();
