import type { Command } from 'commander';
import { type Change, type DropChange, StaleCursorError, type Transcoder } from '../../index.js';
import {
  collectionOption,
  formatCollectionPath,
  type CollectionOptions,
} from '../collection-path.js';
import { contentMember } from '../content-member.js';
import { printEach } from '../output.js';
import { withStoreToRead } from '../store-access.js';

/** Makes each change's content the member that stands for it. */
const AS_MEMBER = { decode: contentMember } as Transcoder;

interface ChangesOptions extends CollectionOptions {
  since?: string;
  includeDrops?: boolean;
}

export function registerChanges(program: Command): void {
  program
    .command('changes')
    .summary('print what has changed, as JSON Lines')
    .description(
      'Print mutations, deletions and expirations in the order in which they were written, as ' +
        'JSON Lines. Each has a cursor, from which a later run goes on.',
    )
    .argument('<dir>', "the store's folder")
    .option('--since <cursor>', 'start after this change, instead of at the beginning')
    .option(
      '--include-drops',
      'print a line when collections were dropped, instead of failing there',
    )
    .addOption(collectionOption('print only the changes of this collection'))
    .action(changes);
}

async function changes(
  dir: string,
  { since, includeDrops, collection }: ChangesOptions,
): Promise<void> {
  await withStoreToRead(dir, async (bucket) => {
    const feed = bucket.changes({
      since,
      includeDrops,
      collection: collection && formatCollectionPath(collection),
      transcoder: AS_MEMBER,
    });
    await printEach(feed, lineOf).catch((error: unknown) => {
      if (error instanceof StaleCursorError) {
        error.message = error.message.replace('includeDrops', '--include-drops');
      }
      throw error;
    });
  });
}

function lineOf(change: Change<string> | DropChange): string {
  if (change.type !== 'mutation') return `${JSON.stringify(change)}\n`;
  const { content, ...rest } = change;
  return `${JSON.stringify(rest).slice(0, -1)},${content}}\n`;
}
