/** Splits CSV text into rows of cells, each with the line on which it starts. */
import { CsvError, Parser } from 'csv-parse';
import { BODY_BYTES_MAX } from '../../../format/limits.js';
import { BadInputError } from '../errors.js';
import { formatBytes } from '../output.js';
import { lineBreaksIn, ROW_ENDS, type CsvDialect, type CsvRow } from './csv-cells.js';
import { checkQuotes, QUOTES_AS_TEXT } from './csv-quotes.js';

const REASONS: Partial<Record<string, string>> = {
  CSV_QUOTE_NOT_CLOSED: `a quoted cell is never closed; ${QUOTES_AS_TEXT}`,
  CSV_NON_TRIMABLE_CHAR_AFTER_CLOSING_QUOTE: `text follows a closing quote; ${QUOTES_AS_TEXT}`,
};

interface RawRow extends CsvRow {
  readonly raw: string;
}

/**
 * Takes rows as they are parsed. Read as a stream, the parser would drop the good rows in its
 * buffer when it meets a bad one; and its own line count takes a quoted CRLF for two lines.
 */
class RowCollector extends Parser {
  readonly rows: RawRow[] = [];
  nextLine: number = 1;

  override push(parsed: { record: string[]; raw: string } | null): boolean {
    if (parsed === null) return super.push(null);
    const { record: cells, raw } = parsed;
    this.rows.push({ line: this.nextLine++, cells, raw });
    for (const cell of cells) this.nextLine += lineBreaksIn(cell);
    return true;
  }

  /** Parses a piece, or what is left when given none, and resolves to the error it met, if any. */
  feed(piece?: string): Promise<Error | null | undefined> {
    return new Promise((resolve) => {
      if (piece === undefined) this.end(resolve);
      else this.write(piece, resolve);
    });
  }
}

/** Yields the rows that each piece completes. The text starts on `firstLine` of the input. */
export async function* csvRows(
  pieces: AsyncIterable<string>,
  dialect: CsvDialect,
  firstLine: number,
): AsyncGenerator<CsvRow[]> {
  const { delimiter, quote, padded } = dialect;
  const parser = new RowCollector({
    delimiter,
    record_delimiter: ROW_ENDS,
    relax_column_count: true,
    quote: quote !== 'none',
    // `checkQuotes` refuses the part of what this allows that could be misread.
    relax_quotes: true,
    raw: true,
    trim: padded,
  });
  parser.nextLine = firstLine;
  // `feed` reports the same error.
  parser.on('error', () => {});

  function* drain(error: Error | null | undefined): Generator<CsvRow[]> {
    const rows = parser.rows.splice(0);
    if (quote !== 'none') for (const row of rows) checkQuotes(row, row.raw, dialect);
    yield rows;
    if (!error) return;
    const reason = error instanceof CsvError ? REASONS[error.code] : undefined;
    throw new BadInputError(reason ?? error.message, parser.nextLine);
  }

  // The parser's own `max_record_size` leaves out delimiters, so it would not bound a row of them.
  let openRowLength = 0;
  for await (const piece of pieces) {
    const error = await parser.feed(piece);
    openRowLength = parser.rows.length > 0 ? 0 : openRowLength + piece.length;
    yield* drain(error);
    if (openRowLength > BODY_BYTES_MAX) {
      throw new BadInputError(
        `the row is longer than ${formatBytes(BODY_BYTES_MAX)}, or a quoted cell is never closed; ${QUOTES_AS_TEXT}`,
        parser.nextLine,
      );
    }
  }
  yield* drain(await parser.feed());
}
