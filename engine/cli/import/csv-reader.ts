/** Reads CSV: the first row that is not empty names the fields, and each later one is a record. */
import { BadInputError } from '../errors.js';
import type { JsonObject } from '../json-text.js';
import { formatCount, quoted } from '../output.js';
import { csvDialect } from './csv-dialect.js';
import { csvRows, type CsvRow } from './csv-rows.js';
import type { InputText } from './input.js';
import type { SourceRecord } from './source-record.js';

export interface CsvOptions {
  readonly delimiter?: string;
  readonly inferTypes?: boolean;
}

interface Column {
  readonly index: number;
  readonly name: string;
  /** What stands before this column's value in a record's JSON text. */
  readonly jsonPrefix: string;
}

export async function* readCsv(
  { head, pieces }: InputText,
  options: CsvOptions,
): AsyncGenerator<SourceRecord> {
  const dialect = csvDialect(head, options.delimiter);
  let header: Header | undefined;
  for await (const rows of csvRows(pieces, dialect)) {
    for (const row of rows) {
      if (row.cells.every(isBlank) || (dialect.declared && row.line === 1)) continue;
      if (header === undefined) header = new Header(row);
      else if (!header.isRepeatedBy(row)) yield header.record(row, options.inferTypes === true);
    }
  }
}

/** Columns with no name are allowed while they stay empty: spreadsheets save unused ones. */
class Header {
  readonly #line: number;
  readonly #names: readonly string[];
  readonly #columns: Column[] = [];

  constructor({ line, cells }: CsvRow) {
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
      this.#columns.push({ index, name, jsonPrefix });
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

  record({ line, cells }: CsvRow, inferTypes: boolean): SourceRecord {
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
    for (const { index, name, jsonPrefix } of this.#columns) {
      const cell = cells[index];
      if (cell === undefined) {
        throw new BadInputError(
          `the row has ${formatCount(cells.length, 'cell')}, ` +
            `but the header on line ${this.#line} has ${this.#names.length}`,
          line,
        );
      }
      fields[name] = cell;
      text += jsonPrefix + ((inferTypes ? literalOf(cell) : undefined) ?? JSON.stringify(cell));
    }
    return { line, text: `${text}}`, spaced: false, fields };
  }
}

function isBlank(cell: string): boolean {
  return cell.trim() === '';
}

/** The cell as a JSON boolean or number, unless a reader of that number would lose digits. */
function literalOf(cell: string): string | undefined {
  if (/^(true|false)$/i.test(cell)) return cell.toLowerCase();
  const digits = /^-?(0|[1-9]\d*)(?:\.(\d+))?$/.exec(cell);
  if (digits === null) return undefined;
  const [, whole = '', fraction = ''] = digits;
  // A double holds any 15 digits, and longer numbers only by luck.
  return whole.length + fraction.length <= 15 || String(Number(cell)) === cell ? cell : undefined;
}
