/** Chooses the reader for an input, and loads only that one. */
import { extname } from 'node:path';
import { InvalidArgumentError } from '../../index.js';
import type { CsvOptions } from './csv-reader.js';
import type { Input } from './input.js';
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
}

export async function readRecords(
  input: Input,
  options: ReadOptions,
  notify: Notify,
): Promise<AsyncIterable<SourceRecord>> {
  const text = await input.text();
  const format =
    options.format ??
    FORMAT_BY_EXTENSION[extname(input.name).toLowerCase()] ??
    (/^\s*[[{]/.test(text.head) ? 'json' : 'csv');

  if (format === 'csv') return (await import('./csv-reader.js')).readCsv(text, options, notify);
  if (options.delimiter !== undefined || options.inferTypes) {
    throw new InvalidArgumentError(
      `--delimiter and --infer-types are for CSV, but ${input.name} is read as JSON`,
    );
  }
  return (await import('./json-reader.js')).readJson(text.textFrom(0));
}
