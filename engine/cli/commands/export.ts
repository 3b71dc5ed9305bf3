import type { Command } from 'commander';
import { collectionOption, type CollectionOptions } from '../collection-path.js';
import { exportLines } from '../export-lines.js';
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
    const text = inPieces(exportLines(bucket, options.collection));
    if (file !== undefined && file !== '-') await writeExportFile(file, dir, text);
    else for await (const piece of text) await print(piece);
  });
}

/** Joins lines, so that many share a write. */
async function* inPieces(lines: AsyncIterable<string>): AsyncGenerator<string> {
  let piece = '';
  for await (const line of lines) {
    piece += line;
    if (piece.length < PIECE_LENGTH) continue;
    yield piece;
    piece = '';
  }
  yield piece;
}
