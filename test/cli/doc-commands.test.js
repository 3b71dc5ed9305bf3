// Runs the `settledb` lines of the documentation's `sh` and `console` blocks. The lines of a page run
// in order, in a folder of their own that has the files they name. Each must exit with 0.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { Level } from 'level';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { certificateFiles } from '../support/certificate.js';
import { outputOf } from '../support/child.js';
import { BIN, inStore } from '../support/cli.js';
import { consumerWith } from '../support/consumer.js';
import { blocksIn, PAGES, testPages, textOf } from '../support/doc-pages.js';
import { LOGIN_ENV } from '../support/served.js';
import { tempFolder } from '../support/store.js';

const test = suite("the documentation's commands");

const COMMAND = /(?:^|[|&;] *)(?:sudo |npx )*settledb (?<words>[^|&;]*)/g;
/** Only the command and the flags of these lines are checked. */
const NOT_RUN = [
  /^(?!settledb )/, // needs root, or another program's output
  / --etcd | --host (?!127\.0\.0\.1 )/, // needs a cluster or another host
  /^settledb (?:bench|crashtest)\b/, // takes minutes, and has a suite of its own
  /\[--| [A-Z]{3,}\b/, // shows a form, with placeholders
];
const LISTENS = /^settledb (?<name>serve|replica) (?<dir>\S+)/;
/** Its `mjs` blocks use the replicas that its commands start, so they run between those. */
const PAGE_WITH_PROGRAMS = 'docs/replication.md';
const STEP_MS_MAX = 60_000;

const NAMES = new Set(
  textOf('test/fixtures/public-names.txt')
    .split('\n')
    .flatMap((name) => {
      const [, command, short, long] = /^(\$ .+) (-\w), (--.+)$/.exec(name) ?? [];
      return command ? [`${command} ${short}`, `${command} ${long}`] : name;
    }),
);

/** Without their prompts, comments and `npx`, and with continued lines joined. */
function commandsIn({ language, code }) {
  if (!['sh', 'bash', 'console'].includes(language)) return [];
  return code
    .replaceAll(/\\\n */g, '')
    .split('\n')
    .filter((line) => language !== 'console' || line.startsWith('$ '))
    .map((line) => line.replaceAll(/^(?:\$ )? *(?:npx )?| +# .*/g, ''))
    .filter((line) => line.match(COMMAND));
}

/** The commands and flags of `line` that are not among the public names. */
function unknownIn(line) {
  return [...line.matchAll(COMMAND)].flatMap(({ groups: { words } }) => {
    const [first, second] = words.split(' ');
    const isGroup = [...NAMES].some((name) => name.match(/^\$ settledb (\w+) \w/)?.[1] === first);
    const command = `$ settledb ${isGroup ? `${first} ${second}` : first}`;
    const flags = words.match(/(?<=[ [])--?[a-z][\w-]*/g) ?? [];
    const used = flags.filter((flag) => flag !== '--help').map((flag) => `${command} ${flag}`);
    return [command, ...used].filter((name) => !NAMES.has(name));
  });
}

/** What a page has to run, in order: each is a `command` or a `program`. */
function stepsOf(page) {
  return blocksIn(textOf(page)).flatMap((block) => {
    if (page === PAGE_WITH_PROGRAMS && block.language === 'mjs') return { program: block.code };
    return commandsIn(block)
      .filter((command) => !NOT_RUN.some((pattern) => pattern.test(command)))
      .map((command) => ({ command }));
  });
}

/** Makes the files that the pages name. Gives their folder, and a cursor of the store's feed. */
async function makeFiles() {
  const folder = tempFolder();
  const path = (name) => join(folder, name);
  writeFileSync(path('cities.csv'), 'country,name\nFR,Paris\nPE,Lima\n');
  writeFileSync(path('users.jsonl'), '{"id":1,"name":"Ada"}\n{"id":2,"name":"Bob"}\n');
  const [cert, key] = certificateFiles();
  copyFileSync(cert, path('cert.pem'));
  copyFileSync(key, path('key.pem'));
  const old = new Level(path('old'));
  await old.sublevel('users').put('ada', '{"name":"Ada"}');
  await old.close();
  const fill = async (bucket) => {
    const order = { customer: { id: 'c1' }, placedAt: '2026-02-01' };
    await bucket.defaultCollection().insert('user:1', { name: 'Ada' });
    await bucket.collection('shop.orders').insert('order:1', order);
    await bucket.compact();
    const { cursor } = bucket.changes({ since: 'now' });
    await bucket.collection('shop.orders').insert('order:42', order);
    return cursor;
  };
  const cursor = await inStore(path('data'), fill, { vbuckets: 4, collections: ['shop.orders'] });
  return { folder, cursor };
}

/** One reader's terminal. A server takes a free port, which then stands for the one on the page. */
class Terminal {
  #options;
  #servers = new Map();
  #ports = new Map();

  constructor({ folder, cursor }) {
    const cwd = consumerWith('package.json', '{}');
    cpSync(folder, cwd, { recursive: true });
    const secrets = { ...LOGIN_ENV, SETTLEDB_REPLICA_SECRET: 'a secret that is long enough' };
    const env = { PATH: process.env.PATH, ...secrets, cursor };
    this.#options = { cwd, env, timeout: STEP_MS_MAX };
  }

  async runProgram(program) {
    const imports = program.includes("from 'settledb'") ? '' : "import { open } from 'settledb';";
    // An excerpt may leave its bucket open.
    const source = `${imports}${this.#withOwnPorts(program)}\nawait bucket.close();`;
    await outputOf([process.execPath, '--input-type=module', '--eval', source], this.#options);
  }

  async runCommand(command) {
    const line = this.#withOwnPorts(command).replaceAll(' /mnt/', ' ./mnt/');
    assert.not.match(line, /[ >](?:\/|~|\.\.)/, `${command} names a path outside its folder`);
    // A page says in its prose that a server must be stopped before its folder is used.
    for (const word of line.split(' ')) await this.#stop(word);
    if (LISTENS.test(line)) await this.#start(line);
    else await outputOf(this.#shell(line), this.#options);
  }

  async close() {
    await Promise.all([...this.#servers.keys()].map((dir) => this.#stop(dir)));
  }

  #shell(line) {
    const script = line.replace(/^settledb/, 'exec "$0" "$1"');
    return ['bash', '--norc', '-uo', 'pipefail', '-c', script, process.execPath, BIN];
  }

  #withOwnPorts(text) {
    return text.replaceAll(/(?<=\w:\/\/)[^\s'"]+/g, (address) => {
      const port = this.#ports.get(address);
      assert.ok(port, `the page has started no server at ${address}`);
      return `127.0.0.1:${port}`;
    });
  }

  async #start(line) {
    const { name, dir } = LISTENS.exec(line).groups;
    const ports = name === 'serve' ? '--port 0 --admin-port 0' : '--port 0';
    const [file, ...args] = this.#shell(
      `${line.replaceAll(/ --(?:admin-)?port \S+| &$/g, '')} ${ports}`,
    );
    const child = spawn(file, args, this.#options);
    let errors = '';
    child.stderr.on('data', (chunk) => (errors += chunk));
    const ended = once(child, 'close');
    this.#servers.set(dir, { child, ended });
    const [banner] = await Promise.race([once(createInterface(child.stdout), 'line'), ended]);
    const port = /127\.0\.0\.1:(\d+)/.exec(banner)?.[1];
    assert.ok(port, `${line} did not start: ${errors}`);
    this.#ports.set(`127.0.0.1:${/ --port (\d+)/.exec(line)?.[1]}`, port);
    child.on('exit', () =>
      this.#ports.forEach((own, shown) => own === port && this.#ports.delete(shown)),
    );
  }

  async #stop(dir) {
    const server = this.#servers.get(dir);
    this.#servers.delete(dir);
    server?.child.kill();
    await server?.ended;
  }
}

let files;

async function runPage(page) {
  const terminal = new Terminal(await (files ??= makeFiles()));
  try {
    for (const { command, program } of stepsOf(page)) {
      await (command ? terminal.runCommand(command) : terminal.runProgram(program));
    }
  } finally {
    await terminal.close();
  }
}

const pages = PAGES.filter((page) => stepsOf(page).length > 0);
testPages(test, pages, (page) => `the commands of ${page} succeed`, runPage);

test('the pages with commands are found', () => {
  for (const page of ['docs/cli.md', PAGE_WITH_PROGRAMS]) assert.ok(pages.includes(page), page);
});

test('every command and flag in a block exists, whether or not its line is run', () => {
  const lines = PAGES.flatMap((page) => blocksIn(textOf(page)).flatMap(commandsIn));
  assert.equal(lines.flatMap(unknownIn), []);
});

test('a command or a flag that is gone is found', () => {
  const code = `npx settledb get ./data a -c b # --no-flag
    sudo settledb crashtest [--gone N]
    cat a | settledb cluster gone
    settledb cluster status \\
      --etcd x --gone &`;
  assert.equal(commandsIn({ language: 'sh', code }).flatMap(unknownIn), [
    '$ settledb crashtest --gone',
    '$ settledb cluster gone',
    '$ settledb cluster status --gone',
  ]);
});

test.run();
