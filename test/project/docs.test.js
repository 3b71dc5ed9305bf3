// Runs the examples in the documentation. The `js` blocks of a page are one program, in their order,
// and so are its `ts` blocks. A line of the form `expression; // => value` is an assertion.
// test/cli/doc-commands.test.js runs the `settledb` commands of the pages.
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { blocksIn, PAGES, programIn, runProgram, testPages, textOf } from '../support/doc-pages.js';

const test = suite('documentation');

const CODE = /^(?:[cm]?[jt]sx?|javascript|typescript)$/;
/** The blocks that need more than a folder, by their page and language, and the suite that runs them. */
const RUN_ELSEWHERE = {
  'docs/couchbase.md javascript': 'test/server/doc-examples.test.js',
  'docs/harness.md js': 'test/crash/harness-api.test.js',
  'docs/processes.md mjs': 'test/sharing/commands.test.js',
  'docs/replication.md mjs': 'test/cli/doc-commands.test.js',
  'docs/sdk-transactions.md js': 'test/server/doc-examples.test.js',
};

function languagesOf(page) {
  const languages = new Set(blocksIn(textOf(page)).map(({ language }) => language));
  return [...languages].filter((language) => CODE.test(language));
}

const languagesToRun = (page) =>
  languagesOf(page).filter((language) => !Object.hasOwn(RUN_ELSEWHERE, `${page} ${language}`));

async function runPage(page) {
  const runs = languagesToRun(page).map(async (language) => {
    assert.match(language, /^[jt]s$/, `no suite runs the ${language} blocks of ${page}`);
    await runProgram(programIn(textOf(page), language), language);
  });
  await Promise.all(runs);
}

const pages = PAGES.filter((page) => languagesToRun(page).length > 0);
testPages(test, pages, (page) => `the examples of ${page} do what it says`, runPage);

test('the pages with examples are found', () => {
  for (const page of ['README.md', 'docs/api.md']) assert.ok(pages.includes(page), page);
});

test('the examples that are left to another suite are there, and that suite names their page', () => {
  for (const [example, path] of Object.entries(RUN_ELSEWHERE)) {
    const [page, language] = example.split(' ');
    assert.ok(languagesOf(page).includes(language), example);
    assert.ok(textOf(path).includes(page), `${path} does not read ${page}`);
  }
});

test('an example that shows a wrong value fails, at its line of the page', async () => {
  const page = ['Prose.', '```js', '1 + 1; // => 2', '```', '```js', '[1]; // => [2]', '```'];
  const error = await runProgram(programIn(page.join('\n'), 'js'), 'js').catch((reason) => reason);
  assert.match(error?.message, /AssertionError[^]*main\.mjs:6:/);
});

test('the errors that the API reference lists are exported, with the codes that it gives', async () => {
  const settledb = await import('settledb');
  const rows = [...textOf('docs/api.md').matchAll(/^\| `(\w+Error)` +\| `(\w+)`/gm)];
  assert.ok(rows.length > 0);
  for (const [, name, code] of rows) assert.is(new settledb[name]('').code, code);
});

test.run();
