/** `--infer-types`: which cells become JSON numbers and booleans. */
import { quoted } from '../output.js';
import type { Notify } from './source-record.js';

/** Without a point or a signed exponent, as in `12E3`, the cell is more likely a code. */
const NUMBER: RegExp = /^-?(0|[1-9]\d*)(?:\.(\d+)(?:e[+-]?\d+)?|e[+-]\d+)?$/i;
const NUMBER_WITH_COMMA: RegExp = /^-?\d[\d.\s]*,[\d.,]*\d$/;
const POINT_MAY_GROUP: RegExp = /^-?[1-9]\d{0,2}\.\d{3}$/;

/** Types the cells of one column, and tells of the first whose type may come as a surprise. */
export class ColumnTyper {
  readonly #name: string;
  /** Spreadsheets save with semicolons where a comma is the decimal mark. */
  readonly #pointMayGroup: boolean;
  #notify: Notify | undefined;
  #hasLiteral: boolean = false;
  #firstString: { cell: string; line: number } | undefined;

  constructor(name: string, delimiter: string, notify: Notify) {
    this.#name = name;
    this.#pointMayGroup = delimiter === ';';
    this.#notify = notify;
  }

  jsonOf(cell: string, line: number): string {
    const literal = literalOf(cell.trim());
    if (this.#notify !== undefined && cell !== '') this.#review(cell, line, literal !== undefined);
    return literal ?? JSON.stringify(cell);
  }

  #review(cell: string, line: number, isLiteral: boolean): void {
    if (isLiteral) this.#hasLiteral = true;
    else this.#firstString ??= { cell, line };

    if (this.#pointMayGroup && POINT_MAY_GROUP.test(cell)) {
      this.#tell(cell, line, 'is read with a decimal point, not a thousands separator');
    } else if (!isLiteral && NUMBER_WITH_COMMA.test(cell)) {
      this.#tell(cell, line, 'stays a string, as its comma could mark decimals or thousands');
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

/** The cell as a JSON boolean or number, unless a reader of that number would lose digits. */
function literalOf(cell: string): string | undefined {
  if (/^(true|false)$/i.test(cell)) return cell.toLowerCase();
  const digits = NUMBER.exec(cell);
  if (digits === null) return undefined;
  const [, whole = '', fraction = ''] = digits;
  const value = Number(cell);
  const isInRange = Number.isFinite(value) && (value !== 0 || Number(whole + fraction) === 0);
  // A double holds any 15 digits, and longer numbers only by luck.
  const keepsDigits = whole.length + fraction.length <= 15 || String(value) === cell;
  return isInRange && keepsDigits ? cell : undefined;
}
