/**
 * Finds the rows of totals that a spreadsheet or a report adds to a table. The word alone proves
 * little, as a product may be called Total, so a row's numbers are compared with the columns' sums.
 */
import { BadInputError } from '../errors.js';
import { formatCount, quoted } from '../output.js';
import { isBlank, isNumeric, type CsvRow } from './csv-cells.js';
import type { Notify } from './source-record.js';

const WORD: string = '(?:(?:sub-?)?tota(?:ls?|le|al|ux)|sum|summe|somme|suma|gesamt(?:summe)?)';
/** As in `Total 2024` or `East total`. */
const HAS_WORD: RegExp = new RegExp(`\\b${WORD}\\b`, 'i');
const IS_WORD: RegExp = new RegExp(`^\\s*${WORD}\\s*$`, 'i');
/** No product is called any of these. */
const IS_CAPTION: RegExp = /^\s*(?:(?:grand |sub-?)totals?:?|totals:?|(?:total|sum):)\s*$/i;
const LABEL_LENGTH_MAX: number = 40;
/** The share by which a total may differ from the sum of rounded values. */
const TOLERANCE: number = 0.002;

/** The sums of the columns over some rows, with a point and with a comma as the decimal mark. */
class Sums {
  rows: number = 0;
  readonly #withPoint: number[] = [];
  readonly #withComma: number[] = [];

  add(amounts: readonly (Amount | undefined)[]): void {
    this.rows++;
    amounts.forEach((amount, column) => {
      if (amount === undefined) return;
      this.#withPoint[column] = (this.#withPoint[column] ?? 0) + amount.withPoint;
      this.#withComma[column] = (this.#withComma[column] ?? 0) + amount.withComma;
    });
  }

  /** A number before the label may be an id, so it counts only if none follows the label. */
  areGivenBy({ cells }: CsvRow, labelAt: number): boolean {
    const endsWithText = !cells.slice(labelAt + 1).some(isNumeric);
    const matches = cells.flatMap((cell, column) => {
      const amount = amountOf(cell);
      if (amount === undefined) return [];
      // An id is near the one above it, and the ids 1 and 2 add up to the next.
      const mayBeId = this.rows === 1 || amount.withPoint === 3;
      if (column < labelAt && (mayBeId || !endsWithText)) return [];
      return (
        isNear(amount.withPoint, this.#withPoint[column]) ||
        isNear(amount.withComma, this.#withComma[column])
      );
    });
    // Two ordinary rows often share a number, so the total of one row has to repeat all of them.
    return matches.includes(true) && (this.rows > 1 || !matches.includes(false));
  }
}

interface Amount {
  readonly withPoint: number;
  readonly withComma: number;
}

function amountOf(cell: string): Amount | undefined {
  if (!isNumeric(cell)) return undefined;
  const sign = /^[^\d]*[(\-−]/.test(cell) ? -1 : 1;
  return {
    withPoint: sign * Number(cell.replace(/[^\d.]/g, '')),
    withComma: sign * Number(cell.replace(/[^\d,]/g, '').replace(',', '.')),
  };
}

function isNear(total: number, sum: number = 0): boolean {
  return sum !== 0 && Math.abs(total - sum) <= Math.abs(sum) * TOLERANCE;
}

function labelIndexOf({ cells }: CsvRow): number {
  return cells.findIndex((cell) => cell.length <= LABEL_LENGTH_MAX && HAS_WORD.test(cell));
}

/** Takes each row of a table in turn, and refuses or skips those of totals. */
export class TotalsFilter {
  readonly #skips: boolean;
  readonly #all: Sums = new Sums();
  #sinceLastTotal: Sums = new Sums();
  /** A first row that is labelled as a total, and the sums of the rows after it. */
  #leading: { row: CsvRow; labelAt: number; rest: Sums } | undefined;
  /** For each column, whether every row so far has a value in it. */
  #isFull: boolean[] | undefined;
  #skipped: { first: CsvRow; count: number } | undefined;

  constructor(skips: boolean) {
    this.#skips = skips;
  }

  /** Whether the row is a record. */
  admits(row: CsvRow, isLast: boolean): boolean {
    const labelAt = labelIndexOf(row);
    const leads = this.#isFull === undefined && IS_WORD.test(row.cells[labelAt] ?? '');
    if (this.#isTotal(row, labelAt, isLast) || (leads && this.#skips)) {
      if (!this.#skips) throw refusal(row, labelAt);
      (this.#skipped ??= { first: row, count: 0 }).count++;
      this.#sinceLastTotal = new Sums();
      return false;
    }
    const amounts = row.cells.map(amountOf);
    this.#all.add(amounts);
    this.#sinceLastTotal.add(amounts);
    this.#leading?.rest.add(amounts);
    if (leads) this.#leading = { row, labelAt, rest: new Sums() };
    this.#isFull = row.cells.map(
      (cell, column) => (this.#isFull?.[column] ?? true) && !isBlank(cell),
    );
    return true;
  }

  finish(notify: Notify): void {
    const leading = this.#leading;
    if (leading?.rest.areGivenBy(leading.row, leading.labelAt))
      throw refusal(leading.row, leading.labelAt);
    if (this.#skipped === undefined) return;
    const { first, count } = this.#skipped;
    notify(`${formatCount(count, 'row')} of totals skipped, from this one on`, first.line);
  }

  #isTotal(row: CsvRow, labelAt: number, isLast: boolean): boolean {
    const { cells } = row;
    const label = cells[labelAt];
    const addsUp = (rowsMin: number): boolean =>
      [this.#all, this.#sinceLastTotal].some(
        (sums) => sums.rows >= rowsMin && sums.areGivenBy(row, labelAt),
      );
    const hasGap = (): boolean =>
      cells.some((cell, column) => isBlank(cell) && this.#isFull?.[column] === true);
    // A spreadsheet's sums may stand below the table with no label at all.
    if (label === undefined) return isLast && isBlank(cells[0]!) && hasGap() && addsUp(2);
    const startsRow = cells.slice(0, labelAt).every(isBlank);
    if (startsRow && IS_CAPTION.test(label)) return true;
    if (!IS_WORD.test(label)) return addsUp(2);
    return addsUp(1) || (isLast && startsRow && hasGap());
  }
}

function refusal({ cells, line }: CsvRow, labelAt: number): BadInputError {
  const row = labelAt === -1 ? 'the last row' : `the row ${quoted(cells[labelAt]!)}`;
  return new BadInputError(
    `${row} could be a record or a row of totals; choose with --totals keep or --totals skip`,
    line,
  );
}
