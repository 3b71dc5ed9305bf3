/** `settledb index create`, `drop` and `list`. */
import type { Command } from 'commander';
import { checkDefinition, infoOf } from '../../api/index-definitions.js';
import { catalogOf } from '../../api/bulk.js';
import { belongsToNode } from '../../cluster/node-folder.js';
import { UnsupportedOperationError } from '../../index.js';
import {
  collectionAt,
  collectionOption,
  type CollectionOptions,
  formatCollectionPath,
} from '../collection-path.js';
import { interruptible } from '../interruption.js';
import { formatNumber, print, printable } from '../output.js';
import { withProgressBar } from '../progress-bar.js';
import { withExistingStore, withStore, withStoreToRead } from '../store-access.js';

export function registerIndex(program: Command): void {
  const index = program
    .command('index')
    .summary('create, drop and list secondary indexes')
    .description('Create, drop and list the indexes that "settledb find" reads.');
  index
    .command('create')
    .description(
      'Build an index on one path, or a compound one on several. It is safe to interrupt.',
    )
    .argument('<dir>', "the store's folder")
    .argument('<name>', "the index's name")
    .argument('<paths...>', 'such as email, customer.id or tags[]')
    .option('--unique', 'refuse two documents with the same values')
    .addOption(collectionOption('the collection'))
    .action(create);
  index
    .command('drop')
    .description('Drop an index. Its documents stay.')
    .argument('<dir>', "the store's folder")
    .argument('<name>', "the index's name")
    .addOption(collectionOption('the collection'))
    .action(drop);
  index
    .command('list')
    .description('List the indexes of every collection.')
    .argument('<dir>', "the store's folder")
    .addOption(collectionOption('only those of this collection'))
    .option('--json', 'print JSON Lines')
    .action(list);
}

export function checkNotInCluster(dir: string): void {
  if (belongsToNode(dir))
    throw new UnsupportedOperationError(
      `${dir} belongs to a cluster's node, and a cluster has no secondary indexes`,
    );
}

async function create(
  dir: string,
  name: string,
  on: string[],
  { collection, unique }: CollectionOptions & { unique?: boolean },
): Promise<void> {
  checkDefinition(name, on, unique);
  checkNotInCluster(dir);
  await interruptible((signal) =>
    withStore(dir, collection, (bucket) =>
      withProgressBar(
        (show) =>
          collectionAt(bucket, collection).createIndex(name, {
            on,
            unique,
            signal,
            onProgress:
              show &&
              ((progress) =>
                show({ doneBytes: progress.doneDocuments, totalBytes: progress.totalDocuments })),
          }),
        formatNumber,
      ),
    ),
  );
}

async function drop(dir: string, name: string, { collection }: CollectionOptions): Promise<void> {
  checkNotInCluster(dir);
  await withExistingStore(dir, (bucket) => collectionAt(bucket, collection).dropIndex(name));
}

async function list(dir: string, options: CollectionOptions & { json?: boolean }): Promise<void> {
  checkNotInCluster(dir);
  const rows = await withStoreToRead(dir, async (bucket) => {
    const only = options.collection;
    const lists =
      only === undefined
        ? (await catalogOf(bucket))
            .all()
            .map((each) => ({ path: each, indexes: each.indexes.map(infoOf) }))
        : [{ path: only, indexes: await collectionAt(bucket, only).listIndexes() }];
    return lists.flatMap(({ path, indexes }) =>
      indexes.map((info) => ({ collection: formatCollectionPath(path), ...info })),
    );
  });
  for (const row of rows) {
    const { collection, name, on, unique } = row;
    const line = options.json
      ? JSON.stringify(row)
      : printable(`${collection} ${name}: ${unique ? 'unique ' : ''}on ${on.join(', ')}`);
    await print(`${line}\n`);
  }
}
