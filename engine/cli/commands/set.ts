import type { Command } from 'commander';
import { JSON_FLAGS, STRING_FLAGS } from '../../api/transcoders.js';
import { InvalidArgumentError } from '../../index.js';
import { checkKey } from '../../store/index.js';
import { collectionAt, collectionOption, type CollectionOptions } from '../collection-path.js';
import { isJson } from '../json-text.js';
import { rawTranscoder } from '../raw-value.js';
import { withStore } from '../store-access.js';

interface SetOptions extends CollectionOptions {
  readonly string?: boolean;
}

export function registerSet(program: Command): void {
  program
    .command('set')
    .summary('store a document')
    .description('Store a document, replacing any that has the same key.')
    .argument('<dir>', "the store's folder, created if missing")
    .argument('<key>', 'up to 250 bytes')
    .argument('<value>', 'stored as typed: as JSON if it is JSON, otherwise as a string')
    .addOption(collectionOption('the collection, created if missing'))
    .option('--string', 'store the value as a string even if it looks like JSON')
    .action(set);
}

async function set(dir: string, key: string, text: string, options: SetOptions): Promise<void> {
  const value = { body: Buffer.from(text), flags: options.string ? STRING_FLAGS : flagsOf(text) };
  checkKey(key);
  await withStore(dir, options.collection, (bucket) =>
    collectionAt(bucket, options.collection).upsert(key, value, { transcoder: rawTranscoder }),
  );
}

function flagsOf(text: string): number {
  if (isJson(text)) return JSON_FLAGS;
  // Far more often than a string, this is JSON whose quotes the shell has eaten.
  if (/^\s*[[{]/.test(text)) {
    throw new InvalidArgumentError(
      'the value starts like JSON but is not valid JSON; check its quotes, or add --string',
    );
  }
  return STRING_FLAGS;
}
