/** Chooses the reader for an input, and loads only that one. */
import { extname } from 'node:path';
import { InvalidArgumentError } from '../../index.js';
import { CSV_FLAGS, type CsvOptions } from './csv-options.js';
import type { Input } from './input.js';
import { inputText } from './input-text.js';
import type { Notify, SourceRecord } from './source-record.js';

export const FORMATS = ['json', 'jsonl', 'csv'] as const;
type Format = (typeof FORMATS)[number];

const FORMAT_BY_EXTENSION: Partial<Record<string, Format>> = {
  '.json': 'json',
  '.jsonl': 'jsonl',
  '.ndjson': 'jsonl',
  '.csv': 'csv',
  '.tsv': 'csv',
};

export interface ReadOptions extends CsvOptions {
  readonly format?: Format;
  readonly encoding?: string;
}

export async function readRecords(
  input: Input,
  options: ReadOptions,
  notify: Notify,
): Promise<AsyncIterable<SourceRecord>> {
  const text = await inputText(input.chunks(), options.encoding);
  const format =
    options.format ??
    FORMAT_BY_EXTENSION[extname(input.name).toLowerCase()] ??
    (/^\s*[[{]/.test(text.head) ? 'json' : 'csv');

  if (format === 'csv') return (await import('./csv-reader.js')).readCsv(text, options, notify);
  for (const [option, flag] of Object.entries(CSV_FLAGS)) {
    if (options[option as keyof typeof CSV_FLAGS] === undefined) continue;
    throw new InvalidArgumentError(`${flag} is for CSV, but ${input.name} is read as JSON`);
  }
  return (await import('./json-reader.js')).readJson(text.textFrom(0));
}
