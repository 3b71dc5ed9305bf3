/** `--infer-types`: which cells become JSON numbers and booleans. */
import { BadInputError } from '../errors.js';
import { quoted } from '../output.js';
import type { CsvOptions } from './csv-options.js';
import type { Notify } from './source-record.js';

/** Without a point or a signed exponent, as in `12E3`, the cell is more likely a code. */
const NUMBER: RegExp = /^-?(0|[1-9]\d*)(?:\.(\d+)(?:e[+-]?\d+)?|e[+-]\d+)?$/i;
const NUMBER_WITH_COMMA: RegExp = /^-?\d[\d.\s]*,[\d.,]*\d$/;
const POINT_MAY_GROUP: RegExp = /^-?[1-9]\d{0,2}\.\d{3}$/;
/** Numbers as they are written with each decimal mark, with or without the other between thousands. */
const WRITTEN_WITH = {
  point: /^-?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+(?:e[+-]?\d+)?|e[+-]\d+)?$/i,
  comma: /^-?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+(?:e[+-]?\d+)?|e[+-]\d+)?$/i,
} as const;

/** Types the cells of one column, and tells of the first whose type may come as a surprise. */
export class ColumnTyper {
  readonly #name: string;
  readonly #mark: CsvOptions['decimalMark'];
  /**
   * Spreadsheets save with semicolons where a comma is the decimal mark, so there `1.234` may be
   * 1234, until a value such as `1.5` shows otherwise.
   */
  #pointMayGroup: boolean;
  #firstAmbiguous: { cell: string; line: number } | undefined;
  #notify: Notify | undefined;
  #hasLiteral: boolean = false;
  #firstString: { cell: string; line: number } | undefined;

  constructor(name: string, delimiter: string, mark: CsvOptions['decimalMark'], notify: Notify) {
    this.#name = name;
    this.#mark = mark;
    this.#pointMayGroup = delimiter === ';' && mark === undefined;
    this.#notify = notify;
  }

  jsonOf(cell: string, line: number): string {
    const text = cell.trim();
    const literal = /^(true|false)$/i.test(text) ? text.toLowerCase() : numberOf(text, this.#mark);
    if (this.#pointMayGroup && literal?.includes('.')) {
      if (POINT_MAY_GROUP.test(text)) this.#firstAmbiguous ??= { cell, line };
      else this.#pointMayGroup = false;
    }
    if (this.#notify !== undefined && cell !== '') this.#review(cell, line, literal !== undefined);
    return literal ?? JSON.stringify(cell);
  }

  /** Call it after the last row. */
  finish(): void {
    if (!this.#pointMayGroup || this.#firstAmbiguous === undefined) return;
    const { cell, line } = this.#firstAmbiguous;
    throw new BadInputError(
      `the point of ${quoted(cell)} in the column ${quoted(this.#name)} could mark decimals or ` +
        'thousands; choose with --decimal-mark point or --decimal-mark comma',
      line,
    );
  }

  #review(cell: string, line: number, isLiteral: boolean): void {
    if (isLiteral) this.#hasLiteral = true;
    else this.#firstString ??= { cell, line };

    if (!isLiteral && this.#mark === undefined && NUMBER_WITH_COMMA.test(cell)) {
      this.#tell(
        cell,
        line,
        'stays a string, as its comma could mark decimals or thousands; --decimal-mark says which',
      );
    } else if (this.#hasLiteral && this.#firstString !== undefined) {
      const first = this.#firstString;
      this.#tell(first.cell, first.line, 'stays a string, unlike other values of that column');
    }
  }

  #tell(cell: string, line: number, outcome: string): void {
    this.#notify?.(`${quoted(cell)} in the column ${quoted(this.#name)} ${outcome}`, line);
    this.#notify = undefined;
  }
}

/** The cell as a JSON number, unless a reader of that number would lose digits. */
function numberOf(text: string, mark: CsvOptions['decimalMark']): string | undefined {
  if (mark !== undefined && !WRITTEN_WITH[mark].test(text)) return undefined;
  let cell = text;
  if (mark === 'point') cell = text.replaceAll(',', '');
  else if (mark === 'comma') cell = text.replaceAll('.', '').replace(',', '.');
  const digits = NUMBER.exec(cell);
  if (digits === null) return undefined;
  const [, whole = '', fraction = ''] = digits;
  const value = Number(cell);
  const isInRange = Number.isFinite(value) && (value !== 0 || Number(whole + fraction) === 0);
  // A double holds any 15 digits, and longer numbers only by luck.
  const keepsDigits = whole.length + fraction.length <= 15 || String(value) === cell;
  return isInRange && keepsDigits ? cell : undefined;
}
