import { isUtf8 } from 'node:buffer';
import type { Command } from 'commander';
import { BYTES_FLAGS } from '../../api/transcoders.js';
import { InvalidArgumentError } from '../../index.js';
import { collectionAt, collectionOption, type CollectionOptions } from '../collection-path.js';
import { formatBytes, print, printable } from '../output.js';
import { rawTranscoder, type RawValue } from '../raw-value.js';
import { withStoreToRead } from '../store-access.js';

export function registerGet(program: Command): void {
  program
    .command('get')
    .summary('print a document')
    .description('Print a document as it is stored. JSON and strings are followed by a newline.')
    .argument('<dir>', "the store's folder")
    .argument('<key>', "the document's key")
    .addOption(collectionOption('the collection'))
    .action(get);
}

async function get(dir: string, key: string, options: CollectionOptions): Promise<void> {
  const { content } = await withStoreToRead(dir, (bucket) =>
    collectionAt(bucket, options.collection).get(key, { transcoder: rawTranscoder }),
  );
  const value = content as RawValue;
  await print(process.stdout.isTTY ? forTerminal(value) : forProgram(value));
}

function forProgram({ body, flags }: RawValue): string | Buffer {
  return flags === BYTES_FLAGS || !isUtf8(body) ? body : `${body.toString()}\n`;
}

function forTerminal({ body }: RawValue): string {
  if (!isUtf8(body)) {
    throw new InvalidArgumentError(
      `the value is binary (${formatBytes(body.length)}); redirect it to a file or a pipe`,
    );
  }
  const lines = body.toString().split(/\r?\n/);
  return lines.map((line) => `${line.replace(/[^\t]+/g, printable)}\n`).join('');
}
