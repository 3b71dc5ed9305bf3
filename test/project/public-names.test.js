// The names that programs may rely on. A line may be added to the list, and none may ever leave it.
import { readFileSync } from 'node:fs';
import { CouchbaseError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { labelOf, Status } from '../../dist/engine/server/protocol/status.js';
import { settledb } from '../support/cli.js';
import { succeeds } from '../support/cli-in-process.js';

const LIST = new URL('../fixtures/public-names.txt', import.meta.url);
const ENTRIES = [
  'settledb',
  'settledb/server',
  'settledb/harness',
  'settledb/keyv',
  'settledb/express-session',
];
const STAND_ALONE = ['crashtest', 'bench'];
/** Those of every function, the numbers of an enum, and what the types mark as internal. */
const NOT_A_NAME = /^(?:length|name|prototype|constructor|plain|\d+)$/;

const STATUS_LABELS = Object.values(Status)
  .filter(Number.isInteger)
  .map((status) => `metric status=${labelOf(status)}`);

const namesOf = (object) =>
  Object.getOwnPropertyNames(object ?? {}).filter((name) => !NOT_A_NAME.test(name));

async function exportsOf(entry) {
  return Object.entries(await import(entry)).flatMap(([name, value]) => [
    `${entry} ${name}${entry === 'settledb' && value.prototype instanceof CouchbaseError ? ` ${new value('').code}` : ''}`,
    ...namesOf(value).map((member) => `${entry} ${name}.${member}`),
    ...namesOf(value.prototype).map((member) => `${entry} ${name}#${member}`),
  ]);
}

async function commandsUnder(path) {
  const args = [...path, '--help'];
  const help = STAND_ALONE.includes(path[0]) ? (await settledb(args)).stdout : await succeeds(args);
  const prefix = ['$ settledb', ...path].join(' ');
  const flags = [...help.matchAll(/^ {2}((?:-\w, )?--[\w-]+)/gm)].map(([, flag]) => flag);
  const names = [
    prefix,
    ...flags.filter((flag) => !flag.endsWith('--help')).map((flag) => `${prefix} ${flag}`),
  ];
  const [, commands = ''] = /^Commands:\n((?:.+\n?)+)/m.exec(help) ?? [];
  for (const [, name] of commands.matchAll(/^ {2}(?!help)([\w-]+)/gm)) {
    names.push(...(await commandsUnder([...path, name])));
  }
  return names;
}

test('the exports, their members, the commands and their flags are those on the list', async () => {
  const present = [
    ...(await Promise.all(ENTRIES.map(exportsOf))).flat(),
    ...(await commandsUnder([])),
    ...STATUS_LABELS,
  ];
  const listed = readFileSync(LIST, 'utf8').split('\n').filter(Boolean);
  const gone = listed.filter((name) => !present.includes(name));
  const unlisted = present.filter((name) => !listed.includes(name));
  assert.equal({ gone, unlisted }, { gone: [], unlisted: [] });
});

test.run();
