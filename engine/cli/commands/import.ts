import { Option, type Command } from 'commander';
import { InvalidArgumentError } from '../../index.js';
import { collectionOption } from '../collection-path.js';
import { CSV_FLAGS, csvOptions } from '../import/csv-options.js';
import type { ImportSource } from '../import/import-source.js';
import { runImport, type TargetOptions } from '../import/importer.js';
import { parseEncoding } from '../import/input-text.js';
import { FORMATS } from '../import/records.js';
import { SETTINGS_CHOICES } from '../import/restored-settings.js';
import { parseCollectionTemplate, parseKeyTemplate } from '../import/templates.js';
import { openTextSource, type TextOptions } from '../import/text-source.js';
import { interruptible } from '../interruption.js';
import {
  KEY_ENCODINGS,
  STORE_KINDS,
  VALUE_ENCODINGS,
  type MigrationOptions,
} from '../migrate/migration.js';
import { formatCount, print } from '../output.js';
import { readPem } from '../pem-file.js';

const KEY_HELP: string = `
Key templates:
  %name%  %address.city%          a field of the record
  #UUID#                          a random id
  #MONO_INCR#  #MONO_INCR[100]#   a counter from 1, or from 100
  %%  ##                          the sign itself

Examples:
  settledb import ./data cities.json -c geo.cities -k 'city:%country%:%name%'
  settledb import ./data all.jsonl -c '%scope%.%collection%' -k '%key%'
  gunzip -c users.csv.gz | settledb import ./data -k 'user:#MONO_INCR#'
  settledb export ./data | settledb import ./copy
  settledb import ./data --from level ./old-store`;

type ImportOptions = TextOptions &
  Partial<Omit<MigrationOptions, 'collection'>> & { replica?: string[]; tlsCa?: string };

const TEXT_OPTIONS: string[] = [
  'key',
  'format',
  'encoding',
  'partial',
  'settings',
  ...Object.keys(CSV_FLAGS),
];
const MIGRATION_OPTIONS = [
  'database',
  'keyEncoding',
  'valueEncoding',
  'compressed',
  'versioned',
] as const;

export function registerImport(program: Command): void {
  const command = program
    .command('import')
    .summary('load JSON, CSV, an export, or a Level or LMDB store')
    .description(
      'Load a JSON array, JSON Lines or CSV, one document for each record, or restore an export. ' +
        'It checks all of the input first, and stores nothing if a record is bad. With --from, it copies a Level or LMDB store and leaves that as it was.',
    )
    .argument('<dir>', "the store's folder, created if missing")
    .argument('[file]', 'standard input if omitted or -. With --from, the store to read')
    .option('-k, --key <template>', 'how to make each key; omit it for an export', parseKeyTemplate)
    .addOption(
      collectionOption(
        'the collection, created if missing; with --key, it may hold %fields%',
      ).argParser(parseCollectionTemplate),
    )
    .addOption(new Option('--format <format>', 'if the name and content mislead').choices(FORMATS))
    .option('--encoding <name>', 'if not UTF-8: windows-1252, utf-16le and so on', parseEncoding)
    .option('--replica <address...>', "all of the store's replicas, which durable writes need")
    .option('--tls-ca <file>', 'trust this certificate, in PEM form, for settles://')
    .optionsGroup('CSV:');
  for (const option of csvOptions()) command.addOption(option);
  command
    .optionsGroup('From an export:')
    .addOption(new Option('--partial', 'accept one that was cut short or edited').conflicts('key'))
    .addOption(
      new Option(
        '--settings <whose>',
        "whose settings hold where the export's and the store's differ",
      )
        .choices(SETTINGS_CHOICES)
        .conflicts('key'),
    )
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

/** A template is no one collection, and needs the fields of records. */
function targetOf({ collection, key, settings }: ImportOptions): TargetOptions {
  if (collection === undefined || !('make' in collection)) return { collection, settings };
  if (key !== undefined) return { settings };
  throw new InvalidArgumentError('%fields% in --collection are for JSON and CSV, and need --key');
}

async function openSource(
  dir: string,
  file: string | undefined,
  options: ImportOptions,
  { collection }: TargetOptions,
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
  return openMigrationSource(file, dir, { ...options, from, collection });
}

async function importAndReport(
  dir: string,
  file: string | undefined,
  options: ImportOptions,
): Promise<void> {
  const { replica: replicas, tlsCa } = options;
  const replicaTls = tlsCa === undefined ? undefined : { ca: readPem(tlsCa) };
  const target = { ...targetOf(options), replicaOptions: { replicas, replicaTls } };
  const source = await openSource(dir, file, options, target);
  const { documents, overwritten } = await interruptible((signal) =>
    runImport(dir, target, source, signal),
  );
  await print(
    `Imported ${formatCount(documents, 'document')}; ${formatCount(overwritten, 'key')} overwritten.\n`,
  );
}
