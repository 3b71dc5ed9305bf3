import type { Command } from 'commander';
import { storedDocuments } from '../../api/bulk.js';
import { CollectionNotFoundError, type Bucket } from '../../index.js';
import {
  collectionOption,
  formatCollectionPath,
  type CollectionOptions,
  type CollectionPath,
} from '../collection-path.js';
import { formatExportLine } from '../export-line.js';
import { writeExportFile } from '../export-target.js';
import { print } from '../output.js';
import { withExistingStore } from '../store-access.js';

const PIECE_LENGTH: number = 256 * 1024;

export function registerExport(program: Command): void {
  program
    .command('export')
    .summary('write every document as JSON Lines')
    .description(
      'Write every document as JSON Lines, from which "settledb import" restores collections, ' +
        'keys, bytes, flags, expiry and xattrs.',
    )
    .argument('<dir>', "the store's folder")
    .argument('[file]', 'replaced once the export is complete; standard output if omitted or -')
    .addOption(collectionOption('export only this collection'))
    .action(exportStore);
}

async function exportStore(
  dir: string,
  file: string | undefined,
  options: CollectionOptions,
): Promise<void> {
  await withExistingStore(dir, async (bucket) => {
    const text = exportText(bucket, options.collection);
    if (file !== undefined && file !== '-') await writeExportFile(file, dir, text);
    else for await (const piece of text) await print(piece);
  });
}

async function* exportText(bucket: Bucket, only?: CollectionPath): AsyncGenerator<string> {
  const isWanted = ({ scope, name }: CollectionPath): boolean =>
    only === undefined || (scope === only.scope && name === only.name);
  const declarations = (await bucket.collections().getAllScopes())
    .flatMap((scope) => scope.collections)
    .map(({ scopeName, name, maxExpiry }) => ({
      collection: { scope: scopeName, name },
      maxExpiry,
    }))
    .filter(({ collection }) => isWanted(collection));
  if (only !== undefined && declarations.length === 0) {
    throw new CollectionNotFoundError(`there is no collection ${formatCollectionPath(only)}`);
  }

  let piece = declarations.map(formatExportLine).join('');
  for await (const document of storedDocuments(bucket)) {
    const collection = { scope: document.scope, name: document.collection };
    if (isWanted(collection)) piece += formatExportLine({ collection, document });
    if (piece.length >= PIECE_LENGTH) {
      yield piece;
      piece = '';
    }
  }
  yield piece;
}
