// Runs the examples in the documentation. The `js` blocks of a page are one program, in their order,
// and so are its `ts` blocks. A line of the form `expression; // => value` is an assertion.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { outputOf } from '../support/child.js';
import { compile, consumerWith, ROOT } from '../support/consumer.js';

const test = suite('documentation');

/** Add a page here to have its examples run. */
const PAGES = [
  'README.md',
  'docs/api.md',
  'docs/changes.md',
  'docs/couchbase.md',
  'docs/folder.md',
  'docs/getting-started.md',
  'docs/indexes.md',
  'docs/integrations.md',
  'docs/modelling.md',
  'docs/monitoring.md',
  'docs/processes.md',
  'docs/recipes.md',
  'docs/replication.md',
  'docs/scaling.md',
  'docs/scans.md',
  'docs/server.md',
  'docs/subdocuments.md',
  'docs/testing.md',
  'docs/transactions.md',
];

const textOf = (page) => readFileSync(join(ROOT, page), 'utf8');

/** Prose becomes blank lines, so that a failure has the line number that it has in the page. */
function programIn(text, language) {
  let fence;
  const lines = text.split('\n').map((line) => {
    if (!line.startsWith('```')) return fence === language ? withAssertion(line) : '';
    fence = fence === undefined ? line.slice(3) : undefined;
    return '';
  });
  return lines.join('\n');
}

function withAssertion(line) {
  if (!line.includes('// =>')) return line;
  const [, expression, value] = /^(.+); \/\/ => (.+)$/.exec(line) ?? assert.unreachable(line);
  return `assertShown(${expression}, ${value});`;
}

async function run(program, language) {
  const source = `${program}\nimport { deepStrictEqual as assertShown } from 'node:assert';`;
  const folder = consumerWith(`main.m${language}`, source);
  if (language === 'ts') await compile(folder);
  await outputOf([process.execPath, 'main.mjs'], { cwd: folder });
}

async function runPage(page) {
  const programs = ['js', 'ts']
    .map((language) => [programIn(textOf(page), language), language])
    .filter(([program]) => program.trim() !== '');
  assert.ok(programs.length > 0, 'the page has no examples');
  await Promise.all(programs.map(([program, language]) => run(program, language)));
}

// Each page is a process of its own, so they all start together.
const runs = new Map();
test.before(() => {
  for (const page of PAGES)
    runs.set(
      page,
      runPage(page).catch((error) => error),
    );
});

for (const page of PAGES) {
  test(`the examples of ${page} do what it says`, async () => {
    const failure = await runs.get(page);
    if (failure !== undefined) throw failure;
  });
}

test('an example that shows a wrong value fails, at its line of the page', async () => {
  const page = ['Prose.', '```js', '1 + 1; // => 2', '```', '```js', '[1]; // => [2]', '```'];
  const error = await run(programIn(page.join('\n'), 'js'), 'js').catch((reason) => reason);
  assert.match(error?.message, /AssertionError[^]*main\.mjs:6:/);
});

test('the errors that the API reference lists are exported, with the codes that it gives', async () => {
  const settledb = await import('settledb');
  const rows = [...textOf('docs/api.md').matchAll(/^\| `(\w+Error)` +\| `(\w+)`/gm)];
  assert.ok(rows.length > 0);
  for (const [, name, code] of rows) assert.is(new settledb[name]('').code, code);
});

test.run();
