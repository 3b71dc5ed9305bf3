import { Option, type Command } from 'commander';
import { InvalidArgumentError } from '../../index.js';
import { collectionOption } from '../collection-path.js';
import type { ImportSource } from '../import/import-source.js';
import { runImport } from '../import/importer.js';
import { parseKeyTemplate } from '../import/key-template.js';
import { FORMATS } from '../import/records.js';
import { openTextSource, type TextOptions } from '../import/text-source.js';
import { interruptible } from '../interruption.js';
import {
  KEY_ENCODINGS,
  STORE_KINDS,
  VALUE_ENCODINGS,
  type MigrationOptions,
} from '../migrate/migration.js';
import { formatCount, print } from '../output.js';

const KEY_HELP: string = `
Key templates:
  %name%  %address.city%          a field of the record
  #UUID#                          a random id
  #MONO_INCR#  #MONO_INCR[100]#   a counter from 1, or from 100
  %%  ##                          the sign itself

Examples:
  settledb import ./data cities.json -c geo.cities -k 'city:%country%:%name%'
  gunzip -c users.csv.gz | settledb import ./data -k 'user:#MONO_INCR#'
  settledb export ./data | settledb import ./copy
  settledb import ./data --from level ./old-store`;

type ImportOptions = TextOptions & Partial<MigrationOptions>;

const TEXT_OPTIONS: string[] = ['key', 'format', 'delimiter', 'inferTypes'];
const MIGRATION_OPTIONS = [
  'database',
  'keyEncoding',
  'valueEncoding',
  'compressed',
  'versioned',
] as const;

export function registerImport(program: Command): void {
  program
    .command('import')
    .summary('load JSON, CSV, an export, or a Level or LMDB store')
    .description(
      'Load a JSON array, JSON Lines or CSV, one document for each record, or restore an export. ' +
        'It stops at the first bad record and keeps those before it. With --from, it copies a Level or LMDB store and leaves that as it was.',
    )
    .argument('<dir>', "the store's folder, created if missing")
    .argument(
      '[file]',
      'UTF-8 text; standard input if omitted or -. With --from, the store to read',
    )
    .option('-k, --key <template>', 'how to make each key; omit it for an export', parseKeyTemplate)
    .addOption(collectionOption('the collection, created if missing'))
    .addOption(new Option('--format <format>', 'if the name and content mislead').choices(FORMATS))
    .option('--delimiter <char>', 'CSV: what separates cells, if not , ; | or tab', parseDelimiter)
    .option('--infer-types', 'CSV: store numbers and booleans as such, not as strings')
    .optionsGroup('From another store:')
    .addOption(
      new Option('--from <kind>', 'the kind of store to read')
        .choices(STORE_KINDS)
        .conflicts(TEXT_OPTIONS),
    )
    .option(
      '--database <name>',
      "only this sublevel or named database, '' for the main one; repeatable",
      (name: string, names: string[] = []) => [...names, name],
    )
    .addOption(new Option('--key-encoding <name>', 'how to read keys').choices(KEY_ENCODINGS))
    .addOption(new Option('--value-encoding <name>', 'how to read values').choices(VALUE_ENCODINGS))
    .option('--compressed', 'lmdb: it was opened with "compression"')
    .option('--versioned', 'lmdb: its main database was opened with "useVersions"')
    .addHelpText('after', KEY_HELP)
    .action(importAndReport);
}

function parseDelimiter(text: string): string {
  if (text === '\\t' || text === 'tab') return '\t';
  if (/^[^"\r\n]$/u.test(text)) return text;
  throw new InvalidArgumentError('--delimiter takes "tab" or one character other than a quote');
}

async function openSource(
  dir: string,
  file: string | undefined,
  options: ImportOptions,
): Promise<ImportSource> {
  const { from, keyEncoding, valueEncoding, compressed, versioned } = options;
  if (from === undefined) {
    if (MIGRATION_OPTIONS.every((name) => options[name] === undefined))
      return openTextSource(file, options);
    throw new InvalidArgumentError(
      '--database, --key-encoding, --value-encoding, --compressed and --versioned need --from',
    );
  }
  if (file === undefined) {
    throw new InvalidArgumentError(`name both stores: settledb import NEW --from ${from} OLD`);
  }
  const needsLmdb =
    compressed || versioned || valueEncoding === 'msgpack' || keyEncoding === 'json';
  if (from === 'level' && needsLmdb) {
    throw new InvalidArgumentError(
      '--compressed, --versioned, msgpack values and json keys are for --from lmdb',
    );
  }
  const { openMigrationSource } = await import('../migrate/migration-source.js');
  return openMigrationSource(file, dir, { ...options, from });
}

async function importAndReport(
  dir: string,
  file: string | undefined,
  options: ImportOptions,
): Promise<void> {
  const source = await openSource(dir, file, options);
  const { documents, overwritten } = await interruptible((signal) =>
    runImport(dir, options.collection, source, signal),
  );
  await print(
    `Imported ${formatCount(documents, 'document')}; ${formatCount(overwritten, 'key')} overwritten.\n`,
  );
}
