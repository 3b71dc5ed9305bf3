// The files, headings and npm scripts that the documentation names are there.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { ROOT } from '../support/consumer.js';

/** The changelog is left out, since it names what earlier releases had. */
const PAGES = [
  'README.md',
  'CONTRIBUTING.md',
  ...readdirSync(join(ROOT, 'docs'))
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
];
const SOURCE_PATH = /(?<![\w./-])(?:engine|wal|compaction|format|test|bench|docs|\.ci)\/[\w./-]*/g;
const LOCAL_LINK = /\]\((?!\w+:)([^)#]*)(?:#([^)]+))?\)/g;
const SCRIPT = /npm run (?:--silent )?([\w:-]+)/g;

const textOf = (path) => readFileSync(join(ROOT, path), 'utf8');
const exists = (path) => existsSync(join(ROOT, path));
const { scripts } = JSON.parse(textOf('package.json'));

function anchorsOf(page) {
  return [...textOf(page).matchAll(/^#+ (.+)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replaceAll(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

/** What `text` names and the repository lacks, if it is the text of `page`. */
function missingFrom(page, text) {
  const missing = [];
  for (const [path] of text.matchAll(SOURCE_PATH)) {
    // A full stop at its end is the sentence's.
    if (!exists(path.replace(/\.$/, ''))) missing.push(path);
  }
  for (const [link, file, anchor] of text.matchAll(LOCAL_LINK)) {
    const target = file === '' ? page : join(dirname(page), file);
    if (!exists(target) || (anchor && !anchorsOf(target).includes(anchor))) missing.push(link);
  }
  for (const [command, name] of text.matchAll(SCRIPT)) {
    if (!Object.hasOwn(scripts, name)) missing.push(command);
  }
  return missing;
}

for (const page of PAGES) {
  test(`all that ${page} refers to is there`, () => {
    assert.equal(missingFrom(page, textOf(page)), []);
  });
}

test('a file, a page, a heading or a script that is gone is found', () => {
  const good = 'See wal/flusher.ts. [Promises](architecture.md#promises), `npm run build`';
  const gone = ['wal/gone.ts', '](gone.md)', '](api.md#gone)', '](#gone)', 'npm run gone'];
  assert.equal(missingFrom('docs/api.md', [good, ...gone].join(' ')), gone);
});

test.run();
