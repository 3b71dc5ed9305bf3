import { stat } from 'node:fs/promises';
import { resolve } from 'node:path';
import type { Command } from 'commander';
import { nodeDisk } from '../../../wal/io/node-disk.js';
import { InvalidArgumentError } from '../../index.js';
import { inspectFile } from '../../repair/inspect.js';
import type { Item } from '../../repair/item.js';
import { FileError } from '../errors.js';
import { jsonOption, type JsonOptions } from '../findings-output.js';
import { printable, printEach } from '../output.js';

const OFFSET_WIDTH: number = 10;
const TYPE_WIDTH: number = 10;

export function registerInspect(program: Command): void {
  program
    .command('inspect')
    .summary('print what a log, segment, run or value file holds')
    .description(
      'Print each record, key or value with its offset, and any bytes that cannot be read. It ' +
        'writes nothing, and works on a store that is damaged or in use.',
    )
    .argument(
      '<file>',
      "a .log file in the store's folder, or a .seg, .run or .val file in its segments folder",
    )
    .addOption(jsonOption())
    .action(inspect);
}

async function inspect(file: string, { json }: JsonOptions): Promise<void> {
  const stats = await stat(file).catch((error: unknown) => {
    throw new FileError('read', file, error);
  });
  if (!stats.isFile()) {
    throw new InvalidArgumentError(
      `${file} is not a file; name one of a store's .log, .seg, .run or .val files`,
    );
  }
  const lineOf = (item: Item): string =>
    `${printable(json ? JSON.stringify(item) : describe(item))}\n`;
  await printEach(inspectFile(nodeDisk, resolve(file)), lineOf);
}

function describe({ offset, type, ...fields }: Item): string {
  const pairs = Object.entries(fields)
    .filter(([, value]) => value !== undefined)
    .map(
      ([name, value]) =>
        `${name}=${name === 'key' || name === 'fault' ? JSON.stringify(value) : value}`,
    );
  return [`${offset}`.padStart(OFFSET_WIDTH), type.padEnd(TYPE_WIDTH), ...pairs].join(' ');
}
