/** JSON, CSV or an export, from a file or standard input. */
import { BadInputError, placeOf } from '../errors.js';
import type { ExportEntry } from '../export-line.js';
import { formatBytes, printError } from '../output.js';
import { entryOf, type EntryOptions } from './entries.js';
import type { ImportSource, Progress } from './import-source.js';
import { Input } from './input.js';
import { readRecords, type ReadOptions } from './records.js';

export type TextOptions = EntryOptions & ReadOptions;

export async function openTextSource(
  file: string | undefined,
  options: TextOptions,
): Promise<ImportSource> {
  const input = await Input.open(file);
  return {
    name: input.name,
    entries: entriesOf(input, options),
    progress: () => progressOf(input),
    cancel: () => input.close(),
  };
}

async function* entriesOf(input: Input, options: TextOptions): AsyncGenerator<ExportEntry, void> {
  const records = await readRecords(input, options, (message, line) =>
    printError(`note: ${placeOf(input.name, line)}: ${message}`),
  );
  for await (const record of records) yield entryOf(record, options);
  if (options.key === undefined && input.bytesRead === 0) {
    throw new BadInputError('this is empty, so the export that should have written it failed');
  }
}

function progressOf({ bytesRead, totalBytes }: Input): Progress {
  const read = formatBytes(bytesRead);
  return totalBytes
    ? { share: bytesRead / totalBytes, detail: `${read} of ${formatBytes(totalBytes)}` }
    : { share: undefined, detail: read };
}
