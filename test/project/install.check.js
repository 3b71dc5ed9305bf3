// Installs the package as a user would, outside the checkout. It needs the registry and takes a
// while, so it has its own script: npm run test:install.
import { cpSync, existsSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { open as openLmdb } from 'lmdb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { outputOf } from '../support/child.js';
import { tempFolder } from '../support/store.js';

const test = suite('installed package');

const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));
const MODULES = join(CHECKOUT, 'node_modules');
const NPM_INSTALL = ['npm', 'install', '--prefer-offline', '--no-audit', '--no-fund'];

// npm run puts the checkout's tools on the PATH, where they would hide one that the package lacks.
const PATH = process.env.PATH.split(':').filter((folder) => !folder.startsWith(MODULES));
const env = { ...process.env, PATH: PATH.join(':') };
const run = (cwd, ...command) => outputOf(command, { cwd, env });

const SERVICE = `
import { DocumentNotFoundError, DurabilityLevel, open, type GetResult } from 'settledb';

interface Order { qty: number }

const options = { collections: ['shop.orders'], vbuckets: 4, maxLogBytes: 16_384 };
let bucket = await open('data', options);
const orders = () => bucket.scope('shop').collection<Order>('orders');
for (let qty = 0; qty < 400; qty++) await orders().upsert('order:' + qty, { qty });
await orders().upsert('last', { qty: -1 }, { durabilityLevel: DurabilityLevel.PersistToMajority });
const { log, health } = bucket.stats();
await bucket.close();

bucket = await open('data');
const found: GetResult<Order> = await orders().get('order:7');
const isTyped = await orders().get('none').catch((error) => error instanceof DocumentNotFoundError);
await bucket.close();
console.log(JSON.stringify([found.content.qty, isTyped, log.checkpoints > 0, health.state]));

// @ts-expect-error This fails to compile if the types have decayed to any.
export const wrong = () => orders().upsert('a', { qty: 'one' });
`;

/** What a clone would hold, with uncommitted work. Packing rebuilds dist/, so it needs a copy. */
async function copyOfTree() {
  const copy = tempFolder();
  const list = await run(CHECKOUT, 'git', 'ls-files', '-z', '-co', '--exclude-standard');
  for (const name of list.split('\0')) {
    const file = join(CHECKOUT, name);
    if (name !== '' && existsSync(file)) cpSync(file, join(copy, name));
  }
  return copy;
}

async function checkInstallOf(spec) {
  const app = tempFolder();
  writeFileSync(join(app, 'package.json'), '{ "private": true, "type": "module" }');
  writeFileSync(join(app, 'service.ts'), SERVICE);
  await run(app, ...NPM_INSTALL, spec);

  const compile = [join(MODULES, '.bin', 'tsc'), 'service.ts', '--strict', '--module', 'nodenext'];
  await run(app, ...compile, '--types', 'node', '--typeRoots', join(MODULES, '@types'));
  assert.equal(JSON.parse(await run(app, process.execPath, 'service.js')), [7, true, true, 'ok']);

  const settledb = (...args) => run(app, join(app, 'node_modules', '.bin', 'settledb'), ...args);
  assert.is(await settledb('get', 'data', 'order:7', '-c', 'shop.orders'), '{"qty":7}\n');
  await settledb('set', 'data', 'a', '[1]');
  assert.is(await settledb('get', 'data', 'a'), '[1]\n');
  // The importer's parsers load only when it runs.
  writeFileSync(join(app, 'rows.csv'), 'id,name\n1,Oslo\n');
  await settledb('import', 'data', 'rows.csv', '--key', 'city:%id%');
  assert.is(JSON.parse(await settledb('get', 'data', 'city:1')).name, 'Oslo');
  // Only an import needs lmdb, and takes it from the project.
  assert.not.ok(existsSync(join(app, 'node_modules', 'lmdb')));
  const old = openLmdb(join(app, 'old'));
  await old.put('moved', { qty: 2 });
  await old.close();
  symlinkSync(join(MODULES, 'lmdb'), join(app, 'node_modules', 'lmdb'));
  await settledb('import', 'data', '--from', 'lmdb', 'old');
  assert.is(await settledb('get', 'data', 'moved'), '{"qty":2}\n');
  // These two are programs of their own, from other folders of the package.
  assert.match(await settledb('bench', '.', '--seconds', '0.001'), /PersistToMajority +\d/);
  assert.match(await settledb('crashtest', '--runs', '1', '--seed', '1'), /^No violation/);
}

let tarball;
/** A project with the files of apps/, which has the tarball and their dependencies installed. */
let apps;

test.before(async () => {
  const tree = await copyOfTree();
  symlinkSync(MODULES, join(tree, 'node_modules'));
  await run(tree, 'npm', 'pack');
  tarball = join(
    tree,
    readdirSync(tree).find((name) => name.endsWith('.tgz')),
  );
  apps = tempFolder();
  cpSync(fileURLToPath(new URL('apps', import.meta.url)), apps, { recursive: true });
  await run(apps, ...NPM_INSTALL, '--ignore-scripts', tarball);
});

const tool = (name, ...args) => run(apps, join(apps, 'node_modules', '.bin', name), ...args);
/** Runs a script with that major version of Node, from the npm package `node`. */
const inNode = (version, ...args) =>
  run(apps, 'npx', '--yes', '--prefer-offline', `node@${version}`, ...args);

test('from npm pack, the library, its types, its worker and the command work', () =>
  checkInstallOf(tarball));

test('publint and arethetypeswrong find no fault', async () => {
  await tool('publint', '--strict', 'run', tarball);
  await tool('attw', tarball);
});

test('Jest with no configuration loads it, with real timers and fake ones', () =>
  tool('jest', 'in-jest'));

test("Vitest loads it, and Keyv's own suite passes", () => tool('vitest', 'run', 'in-vitest'));

test('sessions work in Express and in Fastify', () => run(apps, process.execPath, 'sessions.mjs'));

test('Keyv 6 takes the adapter too', () => inNode(24, 'keyv-6.mjs'));

for (const format of ['esm', 'cjs']) {
  test(`a bundle in the format ${format} works with settledb outside it, and otherwise says so at open`, async () => {
    const outfile = `out/bundle.${format === 'esm' ? 'mjs' : 'cjs'}`;
    const flags = [
      'bundled.mjs',
      '--bundle',
      '--platform=node',
      `--format=${format}`,
      `--outfile=${outfile}`,
    ];
    await tool('esbuild', ...flags);
    assert.match(
      await run(apps, process.execPath, outfile),
      /^UNSUPPORTED_PLATFORM .*--external:settledb/,
    );
    await tool('esbuild', ...flags, '--external:settledb');
    assert.is(await run(apps, process.execPath, outfile), 'checkpointed\n');
  });
}

for (const version of [20, 22, 24]) {
  test(`on Node ${version}, require and import agree, and the shop works on two workers`, async () => {
    assert.match(await inNode(version, 'both-ways.cjs'), new RegExp(`^v${version}\\.`));
    assert.is(await inNode(version, 'shop-customers.mjs'), 'the shop works\n');
  });
}

test('from a git URL, the library, its types, its worker and the command work', async () => {
  const tree = await copyOfTree();
  const settings = ['user.name=test', 'user.email=test@example.com', 'commit.gpgsign=false'];
  const git = (...args) => run(tree, 'git', ...settings.flatMap((each) => ['-c', each]), ...args);
  await git('init');
  await git('add', '--all');
  await git('commit', '--message', 'The tree under test');
  await checkInstallOf(`git+${pathToFileURL(tree)}`);
});

test.run();
