import { Option, type Command } from 'commander';
import { InvalidArgumentError } from '../../index.js';
import { collectionOption } from '../collection-path.js';
import { runImport } from '../import/importer.js';
import { parseKeyTemplate } from '../import/key-template.js';
import { FORMATS } from '../import/records.js';
import { openTextSource, type TextOptions } from '../import/text-source.js';
import { interruptible } from '../interruption.js';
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
  settledb export ./data | settledb import ./copy`;

export function registerImport(program: Command): void {
  program
    .command('import')
    .summary('load JSON, JSON Lines, CSV or an export')
    .description(
      'Load a JSON array, JSON Lines or CSV, one document for each record, or restore an export. ' +
        'It stops at the first bad record and keeps those before it.',
    )
    .argument('<dir>', "the store's folder, created if missing")
    .argument('[file]', 'UTF-8 text; standard input if omitted or -')
    .option('-k, --key <template>', 'how to make each key; omit it for an export', parseKeyTemplate)
    .addOption(collectionOption('the collection, created if missing'))
    .addOption(new Option('--format <format>', 'if the name and content mislead').choices(FORMATS))
    .option('--delimiter <char>', 'CSV: what separates cells, if not , ; | or tab', parseDelimiter)
    .option('--infer-types', 'CSV: store numbers and booleans as such, not as strings')
    .addHelpText('after', KEY_HELP)
    .action(importAndReport);
}

function parseDelimiter(text: string): string {
  if (text === '\\t' || text === 'tab') return '\t';
  if (/^[^"\r\n]$/u.test(text)) return text;
  throw new InvalidArgumentError('--delimiter takes "tab" or one character other than a quote');
}

async function importAndReport(
  dir: string,
  file: string | undefined,
  options: TextOptions,
): Promise<void> {
  const source = await openTextSource(file, options);
  const { documents, overwritten } = await interruptible((signal) =>
    runImport(dir, options.collection, source, signal),
  );
  await print(
    `Imported ${formatCount(documents, 'document')}; ${formatCount(overwritten, 'key')} overwritten.\n`,
  );
}
