import { extname } from 'node:path';
import type { Command } from 'commander';
import { InvalidArgumentError } from '../../index.js';
import { collectionOption, type CollectionOptions } from '../collection-path.js';
import { exportLines } from '../export-lines.js';
import { writeExportFile } from '../export-target.js';
import { print, quoted } from '../output.js';
import { readFencedOption, withStoreToRead } from '../store-access.js';

const PIECE_LENGTH: number = 256 * 1024;
/** Extensions that promise a table, another notation, a database or compression. */
const OTHER_FORMAT: RegExp =
  /^\.(?:csv|tsv|tab|psv|xls[xmb]?|ods|numbers|parquet|avro|orc|arrow|feather|xml|html?|ya?ml|toml|pdf|sql|sqlite3?|db|mdb|bson|cbor|msgpack|zip|7z|rar|tar|t?gz|gzip|bz2|xz|zstd?|lz4|br|gpg|age)$/;

interface ExportOptions extends CollectionOptions {
  readonly mode?: number;
  readonly readFenced?: boolean;
}

export function registerExport(program: Command): void {
  program
    .command('export')
    .summary('write every document as JSON Lines')
    .description(
      'Write every document as JSON Lines, from which "settledb import" restores settings, collections, ' +
        'keys, bytes, flags, expiry and xattrs. A file named *.json gets the same records as an array.',
    )
    .argument('<dir>', "the store's folder")
    .argument('[file]', 'replaced once the export is complete; standard output if omitted or -')
    .addOption(collectionOption('export only this collection'))
    .option('--mode <octal>', "the file's permissions (default: those it has, or 600)", parseMode)
    .addOption(readFencedOption())
    .action(exportStore);
}

function parseMode(text: string): number {
  if (/^(?:0o?)?[0-7]{3}$/.test(text)) return parseInt(text.slice(-3), 8);
  throw new InvalidArgumentError(
    `--mode takes three octal digits, such as 640, not ${quoted(text)}`,
  );
}

async function exportStore(
  dir: string,
  file: string = '-',
  { collection, mode, readFenced }: ExportOptions,
): Promise<void> {
  const extension = extname(file).toLowerCase();
  if (OTHER_FORMAT.test(extension)) {
    throw new InvalidArgumentError(
      `an export is JSON Lines, not ${extension}; name the file *.jsonl, or pipe the export into a program that converts or compresses it`,
    );
  }
  if (file === '-' && mode !== undefined) {
    throw new InvalidArgumentError('--mode needs a file to export to');
  }
  await withStoreToRead(
    dir,
    async (bucket) => {
      const lines = exportLines(bucket, collection);
      const text = inPieces(extension === '.json' ? asArray(lines) : lines);
      if (file !== '-') await writeExportFile(file, dir, text, mode);
      else for await (const piece of text) await print(piece);
    },
    { readFenced },
  );
}

/** An export has at least its first and last lines, so the array is always opened. */
async function* asArray(lines: AsyncIterable<string>): AsyncGenerator<string> {
  let separator = '[\n';
  for await (const line of lines) {
    yield separator + line.slice(0, -1);
    separator = ',\n';
  }
  yield '\n]\n';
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
