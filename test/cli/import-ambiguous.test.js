// Input that can be read in two ways is refused whole, and each reading has its flag. Input that only
// resembles it is imported.
import { existsSync } from 'node:fs';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { assertFailure, createSmallStore, documentsIn, workspace } from '../support/cli.js';
import { settledb, testEach } from '../support/cli-in-process.js';

const test = suite('import of ambiguous input');

const COUNTER = '#MONO_INCR#';
const latin1 = (text) => Buffer.from(text, 'latin1');
const manyRows = Array.from({ length: 3000 }, (_, n) => `${n + 10},${'x'.repeat(50)},1\n`).join('');

/** `readings` gives the documents, in the order of their keys, for each set of flags. */
const cases = [
  {
    name: 'a quote that swallows rows',
    input: 'id\tsong\n1\t"Low\n2\tHelp\n3\tMix 7"\n4\tEnd\n',
    error: /line 2: .*whole rows.*--quote none.*--quote double/,
    readings: {
      '--quote none': [
        { id: '1', song: '"Low' },
        { id: '2', song: 'Help' },
        { id: '3', song: 'Mix 7"' },
        { id: '4', song: 'End' },
      ],
      '--quote double': [
        { id: '1', song: 'Low\n2\tHelp\n3\tMix 7' },
        { id: '4', song: 'End' },
      ],
    },
  },
  {
    name: 'a quote that swallows one row, far into the input',
    input: `id,a,n\n${manyRows}1,"Low,5\n2,Mix 7",6\n`,
    error: /line 3002: .*whole rows/,
  },
  { name: 'a space before a quote', input: 'id,a\n1, "x"\n', error: /line 2: .*--quote none/ },
  {
    name: 'a quote that is closed in the middle of a later row',
    input: 'id,a\n1,"Low\n2,7" mix\n',
    error: /line 2: text follows a closing quote.*--quote none/,
  },
  {
    name: 'inch marks',
    input: 'id\tpart\n1\t3" bolt\n2\t"a ""b"""\n3\t2"x4"\n',
    readings: {
      '': [
        { id: '1', part: '3" bolt' },
        { id: '2', part: 'a "b"' },
        { id: '3', part: '2"x4"' },
      ],
    },
  },
  {
    name: 'inch marks beside quoted cells, with padding or a delimiter of several bytes',
    input: 'id§ a§ b\r\n1§ "x ""y""" § 3" bolt\r\n2§ 4"§ """"\r\n',
    readings: {
      '--delimiter §': [
        { id: '1', a: 'x "y"', b: '3" bolt' },
        { id: '2', a: '4"', b: '"' },
      ],
    },
  },
  {
    name: 'addresses of several lines',
    input: 'who,at\nAl,"1 High St\nLeeds, UK"\nBo,"Flat 2, Mill Rd\nYork, YO1\nUK"\n',
    key: '%who%',
    readings: {
      '': [
        { who: 'Al', at: '1 High St\nLeeds, UK' },
        { who: 'Bo', at: 'Flat 2, Mill Rd\nYork, YO1\nUK' },
      ],
    },
  },
  {
    name: 'a cell of several lines that do not start with an id',
    input: 'id,at\n1,"1 High St\nLeeds,UK"\n',
    readings: { '': [{ id: '1', at: '1 High St\nLeeds,UK' }] },
  },
  {
    name: 'JSON of several lines in a cell',
    input: 'id,j\n1,"[\n1,\n2,\n3,\n4\n]"\n',
    readings: { '': [{ id: '1', j: '[\n1,\n2,\n3,\n4\n]' }] },
  },
  {
    name: 'no header',
    input: '7,Al,5\n8,Bo,6\n',
    key: COUNTER,
    error: /line 1: this row looks like data.*--fields.*--header 1/,
    readings: {
      '--fields id,who,n': [
        { id: '7', who: 'Al', n: '5' },
        { id: '8', who: 'Bo', n: '6' },
      ],
      '--header 1': [{ 7: '8', Al: 'Bo', 5: '6' }],
      '--header 1 --fields a,b,c': [{ a: '8', b: 'Bo', c: '6' }],
    },
  },
  ...Object.entries({
    dates: 'Al,2024-01-05\nBo,2023-11-30\n',
    'e-mail addresses': 'Al,al@example.com\nBo,bo@example.com\n',
    codes: 'AB-1;Al\nAB-22;Bo\n',
    years: 'Al,1990,2011\nBo,1985,2007\n',
    'a repeated word': 'Al,Leeds\nBo,York\nCy,Leeds\n',
    'a missing number': '1,N/A\n2,5\n',
    'one row': '1,Al\n',
  }).map(([what, input]) => ({
    name: `no header, and ${what}`,
    input,
    key: COUNTER,
    error: /--fields/,
  })),
  {
    name: 'years as names',
    input: 'land,2020,2021\nFR,5,1950\nDE,7,8\n',
    key: COUNTER,
    readings: {
      '': [
        { land: 'FR', 2020: '5', 2021: '1950' },
        { land: 'DE', 2020: '7', 2021: '8' },
      ],
    },
  },
  {
    name: 'numbers as names, beside a word above numbers',
    input: 'id,10,20\n1,5,6\n',
    key: COUNTER,
    readings: { '': [{ id: '1', 10: '5', 20: '6' }] },
  },
  {
    name: 'a joined file of words only',
    input: 'who,line1\nAl,High St\nwho,line1\nBo,Mill Rd\n',
    key: COUNTER,
    readings: {
      '': [
        { who: 'Al', line1: 'High St' },
        { who: 'Bo', line1: 'Mill Rd' },
      ],
    },
  },
  {
    name: 'wider rows after a gap',
    input: 'id,who\n1,a\n2,b\n\n3,c,x\n4,d,y\n',
    key: COUNTER,
    error: /line 5: .*could be data.*--header/,
    readings: { '--header 5': [{ 3: '4', c: 'd', x: 'y' }] },
  },
  {
    name: 'wider rows of words after a gap',
    input: 'who,at\nAl,Leeds\n\nBo,York,x\nCy,Hull,y\n',
    key: COUNTER,
    error: /line 4: .*could be data/,
  },
  {
    name: 'a wider row far into the input',
    input: `id,a,n\n${manyRows}1,a,2,x\n`,
    error: /line 3002: column 4/,
  },
  {
    name: "a data frame's index",
    input: ',k,index\n0,x,5\n1,y,6\n',
    key: '%k%',
    note: /line 1: the first column has no name.*"_index"/,
    readings: {
      '': [
        { _index: '0', k: 'x', index: '5' },
        { _index: '1', k: 'y', index: '6' },
      ],
    },
  },
  { name: 'an empty first column', input: ',id\n,1\n', readings: { '': [{ id: '1' }] } },
  {
    name: 'a row of totals',
    input: 'id,n\na,2\nb,9\nTotal,11\n',
    error: /line 4: .*--totals keep or --totals skip/,
    note: /^$|line 4: 1 row of totals skipped/,
    readings: {
      '--totals skip': [
        { id: 'a', n: '2' },
        { id: 'b', n: '9' },
      ],
      '--totals keep': [
        { id: 'Total', n: '11' },
        { id: 'a', n: '2' },
        { id: 'b', n: '9' },
      ],
    },
  },
  ...Object.entries({
    'after many rows': `id,a,n\n${manyRows}Total,x,3000\n`,
    'with decimal commas': 'id;n\na;1.000,50 €\nb;2,25 €\nSumme;1.002,75 €\n',
    'of one group': 'id,n\na,2\nb,9\nEast total,11\nc,1\n',
    'before their label': 'n,id\n2,a\n9,b\n11,Total\n',
    'above the rows': 'id,n\nTotal,11\na,2\nb,9\n',
    'with no label': 'id,n\na,2\nb,9\n,11\n',
    'with empty cells': 'id,a,n\na,x,2\nb,y,9\nTotal,,40\n',
    'that do not add up': 'id,n\na,2\nb,9\nGrand Total,40\n',
  }).map(([what, input]) => ({ name: `totals ${what}`, input, key: COUNTER, error: /--totals/ })),
  {
    name: 'a row of units',
    input: 'part,mass\n,kg\na,2\nb,9\n',
    key: COUNTER,
    error: /line 2: .*--units keep or --units skip/,
    note: /^$|line 2: this row of units is skipped/,
    readings: {
      '--units skip': [
        { part: 'a', mass: '2' },
        { part: 'b', mass: '9' },
      ],
      '--units keep': [
        { part: '', mass: 'kg' },
        { part: 'a', mass: '2' },
        { part: 'b', mass: '9' },
      ],
    },
  },
  {
    name: 'a word in place of the first number',
    input: 'id,n\na,TBD\nb,2\nc,9\n',
    readings: {
      '': [
        { id: 'a', n: 'TBD' },
        { id: 'b', n: '2' },
        { id: 'c', n: '9' },
      ],
    },
  },
  {
    name: 'a product called Total',
    input: 'id,brand,n\n1,Total,4\n2,Esso,9\n3,Total,6\n',
    readings: {
      '': [
        { id: '1', brand: 'Total', n: '4' },
        { id: '2', brand: 'Esso', n: '9' },
        { id: '3', brand: 'Total', n: '6' },
      ],
    },
  },
  {
    name: 'a product called Total whose id is the sum of the ids above it',
    input: 'id,brand\n1,Esso\n2,Shell\n3,Total\n',
    readings: {
      '': [
        { id: '1', brand: 'Esso' },
        { id: '2', brand: 'Shell' },
        { id: '3', brand: 'Total' },
      ],
    },
  },
  {
    name: 'a point that may stand between thousands',
    input: 'id;n\na;1.234\nb;2,5\n',
    flags: ['--infer-types'],
    error: /line 2: .*--decimal-mark/,
    note: /^$|"2,5" in the column "n" stays a string/,
    readings: {
      '--decimal-mark comma': [
        { id: 'a', n: 1234 },
        { id: 'b', n: 2.5 },
      ],
      '--decimal-mark point': [
        { id: 'a', n: 1.234 },
        { id: 'b', n: '2,5' },
      ],
    },
  },
  {
    name: 'Windows-1252',
    input: latin1('id,a\n1,Zo\xeb \x80\x92\n'),
    error: /line 2: .*--encoding windows-1252/,
    readings: { '--encoding windows-1252': [{ id: '1', a: 'Zoë €’' }] },
  },
  ...Object.entries({
    CSV: '\uFEFFid\ta\r\n1\tx\r\n',
    'CSV with no mark': 'id,a\n1,x',
    JSON: '{"id":"1","a":"x"}',
  }).map(([what, text]) => ({
    name: `UTF-16 ${what}`,
    input: Buffer.from(text, 'utf16le'),
    error: /--encoding utf-16le/,
    readings: { '--encoding utf-16le': [{ id: '1', a: 'x' }] },
  })),
  {
    name: 'a MongoDB id',
    input: '{"_id":{"$oid":"65ab"}}',
    key: '%_id%',
    error: /such as %_id\.\$oid%/,
  },
  {
    name: 'a dot in the field that names the collection',
    input: '{"id":1,"c":"a"}\n{"id":2,"c":"other.a"}',
    flags: ['-c', '%c%'],
    error: /line 2: "other.a" is not a collection name/,
  },
  {
    name: 'more collections than a store holds',
    input: `id,a,n\n${manyRows}`,
    flags: ['-c', 'c%id%'],
    error: /line 1001: .*1,000 collections/,
  },
];

for (const { name, input, key = '%id%', flags = [], error, note = /^$/, readings = {} } of cases) {
  if (error !== undefined) {
    test(`${name}: refused from a file and from a pipe, with nothing stored`, async () => {
      const { dir, file } = workspace();
      for (const source of [file('input', input), '-']) {
        assertFailure(
          await settledb(['import', dir, source, '-k', key, ...flags], input),
          1,
          error,
        );
        assert.not(existsSync(dir));
      }
    });
  }
  for (const [choice, expected] of Object.entries(readings)) {
    test(`${name}: imported ${choice ? `with ${choice}` : 'with no flag'}`, async () => {
      const { dir } = workspace();
      await createSmallStore(dir);
      const args = ['-k', key, ...flags, ...choice.split(' ').filter(Boolean)];
      const { code, stderr } = await settledb(['import', dir, ...args], input);
      assert.is(code, 0, stderr);
      assert.match(stderr, note);
      const stored = await documentsIn(dir);
      assert.equal(
        Object.keys(stored)
          .sort()
          .map((id) => JSON.parse(stored[id].body)),
        expected,
      );
    });
  }
}

testEach(
  test,
  [
    { template: '%s%.%c%', ids: ['shop.carts/1', 'shop.orders/1'] },
    { template: 'old.all_%c%', ids: ['old.all_carts/1', 'old.all_orders/1'] },
    { template: '%c%', ids: ['_default.carts/1', '_default.orders/1'] },
    { template: 'a%b', ids: ['_default.a%b/1'] },
    { template: 'a%%b%%', ids: ['_default.a%b%/1'] },
  ].map((row) => ({ ...row, name: `--collection ${row.template} places each record` })),
  async ({ template, ids }) => {
    const { dir } = workspace();
    await createSmallStore(dir);
    const input = '{"id":1,"s":"shop","c":"orders"}\n{"id":1,"s":"shop","c":"carts"}\n';
    const { code, stderr } = await settledb(['import', dir, '-k', '%id%', '-c', template], input);
    assert.is(code, 0, stderr);
    assert.equal(Object.keys(await documentsIn(dir)).sort(), ids);
  },
);

test.run();
