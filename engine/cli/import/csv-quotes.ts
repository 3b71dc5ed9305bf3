/**
 * Checks how the parser took a row's quotes. A quote inside an unquoted cell is text, as in
 * `5" nail`. One at the start of a cell may be text too, and would then swallow what follows it.
 */
import { BadInputError } from '../errors.js';
import { isJson } from '../json-text.js';
import { quoted } from '../output.js';
import { isBlank, isNumeric, type CsvDialect, type CsvRow } from './csv-cells.js';

export const QUOTES_AS_TEXT: string = 'if quotes are only text in this file, add --quote none';

/** `raw` is the row as it stands in the input. */
export function checkQuotes(row: CsvRow, raw: string, dialect: CsvDialect): void {
  const { cells, line } = row;
  if (cells.some((cell) => cell.includes('"'))) checkEnclosure(row, raw, dialect);
  if (dialect.quote === 'double') return;
  const index = cells.findIndex((cell, at) => /[\r\n]/.test(cell) && holdsRows(cells, at, dialect));
  if (index === -1) return;
  throw new BadInputError(
    `the quoted cell ${quoted(cells[index]!)} holds what look like whole rows; ` +
      `${QUOTES_AS_TEXT}, and if it is one cell, --quote double`,
    line,
  );
}

/** A cell that starts with a quote must be exactly its value in quotes. */
function checkEnclosure(
  { cells, line }: CsvRow,
  raw: string,
  { delimiter, padded }: CsvDialect,
): void {
  let at = 0;
  const skipPadding = (): void => {
    while (raw[at] !== delimiter && /\s/.test(raw.charAt(at))) at++;
  };
  for (const cell of cells) {
    if (padded) skipPadding();
    const isEnclosed = raw[at] === '"';
    const spelling = isEnclosed ? `"${cell.replaceAll('"', '""')}"` : cell;
    if (!raw.startsWith(spelling, at)) {
      throw new BadInputError(
        `text follows a closing quote; write a quote inside a quoted cell as "", or ${QUOTES_AS_TEXT}`,
        line,
      );
    }
    if (!isEnclosed && /^\s+"/.test(cell)) {
      throw new BadInputError(
        `a space comes before the quote that opens ${quoted(cell)}; remove it, or ${QUOTES_AS_TEXT}`,
        line,
      );
    }
    at += spelling.length;
    if (padded) skipPadding();
    // The parser keeps only the first byte of a delimiter in `raw`, which is always one character.
    at++;
  }
}

/** Whether most lines of a cell would be rows like its own, were its quotes text. */
function holdsRows(
  cells: readonly string[],
  index: number,
  { delimiter, padded }: CsvDialect,
): boolean {
  // The lines of laid-out JSON end in commas, as rows with an empty last cell do.
  if (/^\s*[[{]/.test(cells[index]!) && isJson(cells[index]!)) return false;
  const lines = cells[index]!.split(/\r\n?|\n/);
  // In an address or a sentence, a space follows the comma.
  const isProse = (text: string): boolean =>
    !padded && /[,;]/.test(delimiter) && text.includes(`${delimiter} `);
  let [rows, others] = [0, 0];
  for (const [at, text] of lines.entries()) {
    const [isFirst, isLast] = [at === 0, at === lines.length - 1];
    if (!isFirst && !isLast && isBlank(text)) continue;
    const start = isFirst ? index : 0;
    const parts = text.split(delimiter);
    const width = start + parts.length + (isLast ? cells.length - index - 1 : 0);
    const isRow =
      width === cells.length &&
      !isProse(text) &&
      parts.every(
        (part, offset) => !isNumeric(cells[start + offset]!) || isBlank(part) || /\d/.test(part),
      );
    if (isRow) rows++;
    else others++;
  }
  return rows >= 2 && rows > others;
}
