// The commands on a store that a service has open, and the recipes of docs/processes.md.
import { on } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { spawn } from 'node:child_process';
import { join as joinPath } from 'node:path';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { outputOf } from '../support/child.js';
import { assertFailure, BIN, settledb, succeeds } from '../support/cli.js';
import { consumerWith, ROOT } from '../support/consumer.js';
import { inSharedFolder } from '../support/sharing.js';
import { folderContents, inStore, noise, range, storePath, tempFolder } from '../support/store.js';

const PLAIN = { vbuckets: 4, cacheBytes: 0, onError() {} };
const linesOf = (output) =>
  output
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line));

test('each command works on the store of an owner that did not ask to share', () =>
  inSharedFolder(async ({ dir, join }) => {
    const { docs } = await join(PLAIN);
    await docs.upsert('own', { email: 'a' });
    const csv = joinPath(tempFolder(), 'users.csv');
    writeFileSync(csv, 'id,email\n1,b\n2,c\n');
    await Promise.all([
      succeeds(['set', dir, 'k', '{"email":"d"}', '-c', 'shop.new']),
      succeeds(['import', dir, csv, '-k', 'user:%id%']),
      succeeds(['index', 'create', dir, 'email', 'email']),
    ]);
    await Promise.all([succeeds(['remove', dir, 'user:2']), succeeds(['compact', dir])]);
    assert.equal(
      (await docs.index('email').find()).map(({ id }) => id),
      ['own', 'user:1'],
    );

    const backup = storePath();
    const [got, scanned, found, changes, stats, exported, verified] = await Promise.all(
      [
        ['get', dir, 'k', '-c', 'shop.new'],
        ['scan', dir],
        ['find', dir, 'email', 'b'],
        ['changes', dir],
        ['stats', dir, '--json'],
        ['export', dir],
        ['verify', dir],
        ['backup', dir, backup],
      ].map((args) => succeeds(args)),
    );
    assert.is(got, '{"email":"d"}\n');
    assert.equal(
      linesOf(scanned).map(({ id }) => id),
      ['own', 'user:1'],
    );
    assert.equal(
      linesOf(found).map(({ id }) => id),
      ['user:1'],
    );
    assert.ok(linesOf(changes).some(({ type, key }) => type === 'deletion' && key === 'user:2'));
    const { documents, health, sharing } = JSON.parse(stats);
    assert.equal([documents, health.state, sharing.ownerPid], [3, 'ok', process.pid]);
    assert.is(verified, 'No damage. 3 documents intact.\n');
    assert.is(await inStore(backup, (bucket) => bucket.stats().documents), 3);

    const target = storePath();
    await inStore(target, async (bucket) => {
      await succeeds(['import', target], exported);
      assert.is(await bucket.defaultCollection().index('email').count(), 2);
    });
    assertFailure(await settledb(['restore', backup, dir]), 1, `process ${process.pid}`);
  }));

test('verify finds damage in a store that is in use', () =>
  inSharedFolder(async ({ dir, join }) => {
    const bucket = await join(PLAIN);
    const value = noise(300);
    await bucket.docs.upsert('hurt', value);
    await bucket.persisted();
    const log = joinPath(dir, '00000001.log');
    const bytes = readFileSync(log);
    bytes[bytes.indexOf(value) + 10] ^= 1;
    writeFileSync(log, bytes, { flag: 'r+' });
    const { code, stdout } = await settledb(['verify', dir]);
    assert.is(code, 4);
    assert.match(stdout, '"hurt"');
  }));

test('commands that only read change no byte of a crashed store', () =>
  inSharedFolder(async ({ dir, spawn: spawnOwner }) => {
    const owner = await spawnOwner({ vbuckets: 4 });
    await owner.run("await docs.createIndex('n', { on: 'n' }); await docs.upsert('a', { n: 1 })");
    await owner.kill();
    const before = folderContents(dir);
    const commands = [
      ['get', dir, 'a'],
      ['scan', dir],
      ['find', dir, 'n'],
      ['changes', dir],
      ['export', dir],
    ];
    for (const output of await Promise.all(commands.map((args) => succeeds(args))))
      assert.match(output, '{"n":1}');
    await Promise.all(
      [
        ['stats', dir],
        ['index', 'list', dir],
        ['backup', dir, storePath()],
      ].map((args) => succeeds(args)),
    );
    assert.equal(folderContents(dir), before);
  }));

test('the recipes: no request fails or counts twice in a rolling restart, and cron backs the store up', async () => {
  const page = readFileSync(joinPath(ROOT, 'docs/processes.md'), 'utf8');
  const blockOf = (language) => page.split(`\`\`\`${language}\n`)[1].split('```')[0];
  const cwd = consumerWith('service.mjs', blockOf('mjs'));
  const env = { PATH: process.env.PATH, PORT: '0' };
  const primary = spawn(process.execPath, ['service.mjs'], {
    cwd,
    env,
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  try {
    const lines = on(createInterface({ input: primary.stdout }), 'line');
    const port = Number((await lines.next()).value[0]);
    const counts = [];
    let isVisiting = true;
    const visiting = Promise.all(
      range(4).map(async () => {
        while (isVisiting) {
          const response = await new Promise((resolve, reject) =>
            get({ host: '127.0.0.1', port, agent: false }, resolve).on('error', reject),
          );
          counts.push(Number(await text(response)));
        }
      }),
    );
    primary.kill('SIGHUP');
    assert.equal((await lines.next()).value, ['restarted']);
    isVisiting = false;
    await visiting;
    assert.equal(
      counts.sort((a, b) => a - b),
      range(counts.length).map((n) => n + 1),
    );

    const job = blockOf('crontab')
      .split('cd /srv/shop && ')[1]
      .replaceAll('npx settledb', '"$0" "$1"');
    assert.match(await outputOf(['sh', '-c', job, process.execPath, BIN], { cwd }), 'No damage');
    const visits = await inStore(joinPath(cwd, 'backups/data'), (_, docs) => docs.get('visits'));
    assert.is(visits.content, counts.length);
  } finally {
    // Its workers end with it.
    primary.kill('SIGKILL');
  }
});

test.run();
