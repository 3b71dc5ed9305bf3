/**
 * JSON, CSV or an export, from a file or standard input. It is read to its end before the first
 * entry is given, since a later line can show that the earlier ones were misread or are incomplete.
 */
import { COLLECTIONS_MAX } from '../../../format/limits.js';
import { DEFAULT_COLLECTION, formatCollectionPath } from '../collection-path.js';
import { BadInputError, placeOf } from '../errors.js';
import type { ExportEntry } from '../export-line.js';
import { formatBytes, formatNumber, printError } from '../output.js';
import { entryOf, type EntryOptions } from './entries.js';
import { ExportOutline } from './export-outline.js';
import type { ImportSource, Progress } from './import-source.js';
import { Input } from './input.js';
import { readRecords, type ReadOptions } from './records.js';
import type { SettingsChoice } from './restored-settings.js';

export interface TextOptions extends EntryOptions, ReadOptions {
  readonly key?: EntryOptions['key'];
  readonly partial?: boolean;
  readonly settings?: SettingsChoice;
}

export async function openTextSource(
  file: string | undefined,
  options: TextOptions,
): Promise<ImportSource> {
  const input = await Input.open(file);
  const outline =
    options.key === undefined ? new ExportOutline(options.partial === true) : undefined;
  let isChecked = false;
  async function* entries(): AsyncGenerator<ExportEntry, void> {
    for (const note of await check(input, options, outline)) printError(note);
    isChecked = true;
    let index = 0;
    for await (const record of await readRecords(input, options, () => {})) {
      const entry = entryOf(record, index++, options);
      if (entry !== undefined) yield entry;
    }
  }
  return {
    name: input.name,
    entries: entries(),
    outline,
    progress: () => progressOf(input, isChecked),
    cancel: () => input.close(),
  };
}

/** Throws at the first bad record. Otherwise it fills `outline`, and gives the notes for the user. */
async function check(
  input: Input,
  options: TextOptions,
  outline: ExportOutline | undefined,
): Promise<string[]> {
  const notes: string[] = [];
  const records = await readRecords(input, options, (message, line) =>
    notes.push(`note: ${placeOf(input.name, line)}: ${message}`),
  );
  const collections = new Set([formatCollectionPath(DEFAULT_COLLECTION)]);
  let index = 0;
  for await (const record of records) {
    const entry = entryOf(record, index++, options, outline);
    if (entry !== undefined) collections.add(formatCollectionPath(entry.collection));
    if (collections.size <= COLLECTIONS_MAX) continue;
    throw new BadInputError(
      `the records name over ${formatNumber(COLLECTIONS_MAX)} collections, which is all that a store holds; check --collection`,
      record.line,
    );
  }
  outline?.finish();
  if (outline?.hasRivalSettings && options.settings !== 'store') {
    throw new BadInputError(
      'these are several exports with different settings; import them one by one, or add --settings store',
    );
  }
  return notes;
}

function progressOf({ bytesRead, totalBytes }: Input, isChecked: boolean): Progress {
  const read = `${isChecked ? '' : 'checking '}${formatBytes(bytesRead)}`;
  return totalBytes
    ? { share: bytesRead / totalBytes, detail: `${read} of ${formatBytes(totalBytes)}` }
    : { share: undefined, detail: read };
}
