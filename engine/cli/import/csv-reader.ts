/** Reads CSV: the header names the fields, and each later row is a record. */
import { BadInputError } from '../errors.js';
import type { JsonObject } from '../json-text.js';
import { formatCount, quoted } from '../output.js';
import { csvLayout } from './csv-layout.js';
import { csvRows, isBlank, type CsvRow } from './csv-rows.js';
import { ColumnTyper } from './csv-types.js';
import type { InputText } from './input.js';
import type { KeyTemplate } from './key-template.js';
import type { Notify, SourceRecord } from './source-record.js';

const TOTALS_LABEL: RegExp = /^(?:grand )?(?:totals?|sum):?$/i;

export interface CsvOptions {
  readonly key?: KeyTemplate;
  readonly delimiter?: string;
  readonly inferTypes?: boolean;
}

interface Column {
  readonly index: number;
  readonly name: string;
  /** What stands before this column's value in a record's JSON text. */
  readonly jsonPrefix: string;
  readonly typer: ColumnTyper | undefined;
}

export async function* readCsv(
  { head, textFrom }: InputText,
  options: CsvOptions,
  notify: Notify,
): AsyncGenerator<SourceRecord> {
  const layout = csvLayout(head, options.delimiter, options.key?.fields ?? []);
  if (layout.title !== undefined) {
    const skipped = `the rows above it, from ${quoted(layout.title)} on, are skipped`;
    notify(`this is taken as the header; ${skipped}`, layout.firstLine);
  }
  const typerOf = (name: string): ColumnTyper | undefined =>
    options.inferTypes ? new ColumnTyper(name, layout.delimiter, notify) : undefined;

  let header: Header | undefined;
  let last: CsvRow | undefined;
  for await (const rows of csvRows(textFrom(layout.headerAt), layout)) {
    for (const row of rows) {
      if (row.cells.every(isBlank) || header?.isRepeatedBy(row)) continue;
      if (header === undefined) header = new Header(row, typerOf);
      else yield header.record((last = row));
    }
  }
  if (last !== undefined && TOTALS_LABEL.test(last.cells.find((cell) => !isBlank(cell))!.trim())) {
    notify('this looks like a row of totals, and is imported like any other', last.line);
  }
}

/** Columns with no name are allowed while they stay empty: spreadsheets save unused ones. */
class Header {
  readonly #line: number;
  readonly #names: readonly string[];
  readonly #columns: Column[] = [];

  constructor({ line, cells }: CsvRow, typerOf: (name: string) => ColumnTyper | undefined) {
    this.#line = line;
    this.#names = cells.map((cell) => cell.trim());
    const seen = new Set<string>();
    for (const [index, name] of this.#names.entries()) {
      if (name === '') continue;
      if (name.includes('\0')) throw new BadInputError('the header is not UTF-8 text', line);
      if (seen.has(name)) {
        throw new BadInputError(`the header has two columns named ${quoted(name)}`, line);
      }
      const jsonPrefix = `${seen.size === 0 ? '{' : ','}${JSON.stringify(name)}:`;
      this.#columns.push({ index, name, jsonPrefix, typer: typerOf(name) });
      seen.add(name);
    }
  }

  /** Joined files repeat their header. With one column, such a row may as well be data. */
  isRepeatedBy({ cells }: CsvRow): boolean {
    return (
      this.#columns.length > 1 &&
      this.#columns.every(({ index, name }) => cells[index]?.trim() === name)
    );
  }

  record({ line, cells }: CsvRow): SourceRecord {
    const stray = cells.findIndex((cell, index) => !this.#names[index] && !isBlank(cell));
    if (stray !== -1) {
      throw new BadInputError(
        `column ${stray + 1} has a value but no name in the header on line ${this.#line}; ` +
          'check for a title above the header, a missing quote or another --delimiter',
        line,
      );
    }

    // With no prototype, a column named `__proto__` is a field like any other.
    const fields = Object.create(null) as JsonObject;
    let text = '';
    for (const { index, name, jsonPrefix, typer } of this.#columns) {
      const cell = cells[index];
      if (cell === undefined) {
        throw new BadInputError(
          `the row that starts with ${quoted(cells[0]!)} has ${formatCount(cells.length, 'cell')}, ` +
            `but the header on line ${this.#line} has ${this.#names.length}`,
          line,
        );
      }
      fields[name] = cell;
      text += jsonPrefix + (typer?.jsonOf(cell, line) ?? JSON.stringify(cell));
    }
    return { line, text: `${text}}`, spaced: false, fields };
  }
}
