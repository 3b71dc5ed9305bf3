/** Tells a header from a row of data, by comparing each of its cells with the column below. */
import { isBlank, isNumeric } from './csv-cells.js';

const YEAR: RegExp = /^(?:19|20)\d\d$/;
const NO_VALUE: RegExp = /^(?:n\/?a|nan|null|none|unknown|\\N|[-?])$/i;

export interface HeaderSigns {
  /** Whether a word stands above a column of numbers, dates or the like, as only a name would. */
  readonly namesAColumn: boolean;
  /** A cell that looks like the values below it, if there is one. */
  readonly valueLike: string | undefined;
}

export function headerSigns(
  row: readonly string[],
  below: readonly (readonly string[])[],
): HeaderSigns {
  const names = row.map((cell) => cell.trim());
  // Joined files repeat their header.
  const data = below.filter((cells) => names.some((name, at) => name !== (cells[at] ?? '').trim()));
  const hasYearColumns = new Set(names.filter((name) => YEAR.test(name))).size > 1;
  let namesAColumn = false;
  let valueLike: string | undefined;
  for (const [index, name] of names.entries()) {
    if (name === '' || NO_VALUE.test(name)) continue;
    const values = valuesAt(index, data);
    const shape = shapeOf(name);
    if (shape === undefined) {
      if (values.includes(name)) valueLike ??= name;
      else namesAColumn ||= values.length > 0 && !/\d/.test(name) && values.every(isMeasure);
    } else if (hasYearColumns && YEAR.test(name)) {
      if (values.length > 0 && values.every((value) => YEAR.test(value))) valueLike ??= name;
    } else if (
      data.length === 0 ? isMeasure(name) : values.some((value) => shapeOf(value) === shape)
    ) {
      valueLike ??= name;
    }
  }
  return { namesAColumn, valueLike };
}

/**
 * Whether the row under a header goes on describing the columns, with units or a second line of names.
 * It has words above the columns of numbers. One such word beside other text may be a mere "TBD".
 */
export function describesColumns(
  row: readonly string[],
  below: readonly (readonly string[])[],
): boolean {
  let [words, others] = [0, 0];
  for (const [index, cell] of row.map((each) => each.trim()).entries()) {
    if (cell === '' || NO_VALUE.test(cell)) continue;
    if (isMeasure(cell)) return false;
    const values = valuesAt(index, below);
    if (values.length > 1 && values.every(isMeasure)) words++;
    else others++;
  }
  return words > 1 || (words === 1 && others === 0);
}

function valuesAt(index: number, rows: readonly (readonly string[])[]): string[] {
  return rows
    .map((cells) => (cells[index] ?? '').trim())
    .filter((value) => !isBlank(value) && !NO_VALUE.test(value));
}

/** What values of one kind have in common. Plain words have no shape. */
function shapeOf(cell: string): string | undefined {
  if (isNumeric(cell)) return 'number';
  if (/^(?:true|false)$/i.test(cell)) return 'boolean';
  if (/^[^\s@]+@[^\s@]+$/.test(cell)) return 'e-mail';
  if (/^https?:\/\//i.test(cell)) return 'link';
  if (/^[\da-f-]{16,}$/i.test(cell)) return 'hexadecimal';
  return /\d/.test(cell) ? cell.replace(/\d+/g, '0') : undefined;
}

/** A number, a date or a time. */
function isMeasure(cell: string): boolean {
  return isNumeric(cell) || /^\d[\d\s:./+TZ-]*$/.test(cell);
}
