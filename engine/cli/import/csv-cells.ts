/** What the parts of the CSV reader share: a row, the way it is written, and tests of a cell. */
import type { CsvOptions } from './csv-options.js';

export const ROW_ENDS: string[] = ['\r\n', '\n', '\r'];

/** Digits with any grouping and decimal marks, and perhaps a sign, a currency or a percent sign. */
const NUMERIC: RegExp =
  /^[\s(+\-−\p{Sc}]{0,8}\.?\d[\d.,'’\s]{0,40}(?:e[+-]?\d+)?[)%\p{Sc}]{0,2}$/iu;

export interface CsvDialect {
  readonly delimiter: string;
  /** Absent unless the user has said what quotes mean. */
  readonly quote: CsvOptions['quote'];
  /** Whether the header pads its delimiters, as in `id, name`. Spaces are then only layout. */
  readonly padded: boolean;
}

export interface CsvRow {
  readonly line: number;
  readonly cells: readonly string[];
}

export function isBlank(cell: string): boolean {
  return cell.trim() === '';
}

/** Whether a person would read the cell as a number, in any country. */
export function isNumeric(cell: string): boolean {
  return NUMERIC.test(cell);
}

export function lineBreaksIn(text: string): number {
  return text.match(/\r\n?|\n/g)?.length ?? 0;
}
