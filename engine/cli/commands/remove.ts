import type { Command } from 'commander';
import { collectionAt, collectionOption, type CollectionOptions } from '../collection-path.js';
import { withExistingStore } from '../store-access.js';

export function registerRemove(program: Command): void {
  program
    .command('remove')
    .summary('delete a document')
    .description('Delete a document.')
    .argument('<dir>', "the store's folder")
    .argument('<key>', "the document's key")
    .addOption(collectionOption('the collection'))
    .action(remove);
}

async function remove(dir: string, key: string, options: CollectionOptions): Promise<void> {
  await withExistingStore(dir, (bucket) => collectionAt(bucket, options.collection).remove(key));
}
