/** Reads CSV: the header names the fields, and each later row is a record. */
import { BadInputError } from '../errors.js';
import type { JsonObject } from '../json-text.js';
import { formatCount, quoted } from '../output.js';
import { isBlank, type CsvRow } from './csv-cells.js';
import { csvLayout, type CsvLayout } from './csv-layout.js';
import type { CsvOptions } from './csv-options.js';
import { csvRows } from './csv-rows.js';
import { TotalsFilter } from './csv-totals.js';
import { ColumnTyper } from './csv-types.js';
import type { InputText } from './input-text.js';
import type { Notify, SourceRecord } from './source-record.js';

const INDEX_FIELD: string = 'index';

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
  const layout = csvLayout(head, options);
  if (layout.title !== undefined) {
    const skipped = `the rows above it, from ${quoted(layout.title)} on, are skipped`;
    notify(`this is taken as the header; ${skipped}`, layout.firstLine);
  }
  const typerOf = (name: string): ColumnTyper | undefined =>
    options.inferTypes
      ? new ColumnTyper(name, layout.delimiter, options.decimalMark, notify)
      : undefined;

  const totals =
    options.totals === 'keep' ? undefined : new TotalsFilter(options.totals === 'skip');

  const { fields } = options;
  let header: Header | undefined;
  if (fields !== undefined && options.header === undefined) {
    header = new Header(fields, fields, '--fields', typerOf);
  }
  let expectsUnits = layout.hasUnitsRow && options.units !== 'keep';
  // Each row waits for the next, as the last row is the likeliest to hold totals.
  let held: CsvRow | undefined;
  for await (const rows of csvRows(textFrom(layout.tableAt), layout, layout.firstLine)) {
    for (const row of rows) {
      if (row.cells.every(isBlank)) continue;
      if (header === undefined) {
        const origin = fields === undefined ? `the header on line ${row.line}` : '--fields';
        header = new Header(fields ?? namesIn(row, layout, notify), row.cells, origin, typerOf);
        continue;
      }
      const isUnits = expectsUnits;
      expectsUnits = false;
      if (header.isRepeatedBy(row)) continue;
      if (isUnits) {
        skipUnits(row, options, notify);
        continue;
      }
      if (held !== undefined && (totals?.admits(held, false) ?? true)) yield header.record(held);
      held = row;
    }
  }
  if (held !== undefined && (totals?.admits(held, true) ?? true)) yield header!.record(held);
  totals?.finish(notify);
  header?.finish();
}

function skipUnits({ line }: CsvRow, { units }: CsvOptions, notify: Notify): void {
  if (units === 'skip') return notify('this row of units is skipped', line);
  throw new BadInputError(
    'this row has words above columns of numbers, so it could be a record or a row of units; ' +
      'choose with --units keep or --units skip',
    line,
  );
}

function namesIn({ line, cells }: CsvRow, { hasIndexColumn }: CsvLayout, notify: Notify): string[] {
  const names = cells.map((cell) => cell.trim());
  const seen = new Set<string>();
  for (const name of names) {
    if (name.includes('\0')) throw new BadInputError('the header is not text', line);
    if (name !== '' && seen.has(name)) {
      throw new BadInputError(
        `the header has two columns named ${quoted(name)}; rename one, or name every column with --header ${line} --fields a,b,c`,
        line,
      );
    }
    seen.add(name);
  }
  if (hasIndexColumn) {
    let name = INDEX_FIELD;
    while (seen.has(name)) name = `_${name}`;
    names[0] = name;
    notify(`the first column has no name, so it becomes the field ${quoted(name)}`, line);
  }
  return names;
}

/** Columns with no name are allowed while they stay empty: spreadsheets save unused ones. */
class Header {
  readonly #names: readonly string[];
  readonly #spelling: readonly string[];
  readonly #origin: string;
  readonly #columns: Column[] = [];

  /** `spelling` is the header as the input has it. `origin` says in messages where the names are from. */
  constructor(
    names: readonly string[],
    spelling: readonly string[],
    origin: string,
    typerOf: (name: string) => ColumnTyper | undefined,
  ) {
    this.#names = names;
    this.#spelling = spelling.map((cell) => cell.trim());
    this.#origin = origin;
    for (const [index, name] of names.entries()) {
      if (name === '') continue;
      const jsonPrefix = `${this.#columns.length === 0 ? '{' : ','}${JSON.stringify(name)}:`;
      this.#columns.push({ index, name, jsonPrefix, typer: typerOf(name) });
    }
  }

  /** Joined files repeat their header. With one column, such a row may as well be data. */
  isRepeatedBy({ cells }: CsvRow): boolean {
    return (
      this.#columns.length > 1 &&
      this.#columns.every(({ index }) => cells[index]?.trim() === this.#spelling[index])
    );
  }

  /** Call it after the last row. */
  finish(): void {
    for (const { typer } of this.#columns) typer?.finish();
  }

  record({ line, cells }: CsvRow): SourceRecord {
    const stray = cells.findIndex((cell, index) => !this.#names[index] && !isBlank(cell));
    if (stray !== -1) {
      throw new BadInputError(
        `column ${stray + 1} has a value but no name in ${this.#origin}; ` +
          "quote a cell that holds the delimiter, give the header's line with --header, or name every column with --fields",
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
            `but ${this.#origin} has ${this.#names.length}`,
          line,
        );
      }
      fields[name] = cell;
      text += jsonPrefix + (typer?.jsonOf(cell, line) ?? JSON.stringify(cell));
    }
    return { line, text: `${text}}`, spaced: false, fields };
  }
}
