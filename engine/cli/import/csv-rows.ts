/** Splits CSV text into rows of cells, each with the line on which it starts. */
import { CsvError, Parser } from 'csv-parse';
import { BODY_BYTES_MAX } from '../../../format/limits.js';
import { BadInputError } from '../errors.js';
import { formatBytes } from '../output.js';

export const ROW_ENDS: string[] = ['\r\n', '\n', '\r'];

const REASONS: Partial<Record<string, string>> = {
  CSV_QUOTE_NOT_CLOSED: 'a quoted cell is never closed',
  CSV_INVALID_CLOSING_QUOTE: 'text follows a closing quote; write a quote inside a cell as ""',
  INVALID_OPENING_QUOTE: 'a cell that holds a quote must be quoted, with that quote written as ""',
};

export interface CsvDialect {
  readonly delimiter: string;
  /** Whether the header pads its delimiters, as in `id, name`. Spaces are then only layout. */
  readonly padded: boolean;
  /** The line of the input on which the text to be parsed starts. */
  readonly firstLine: number;
}

export interface CsvRow {
  readonly line: number;
  readonly cells: readonly string[];
}

export function isBlank(cell: string): boolean {
  return cell.trim() === '';
}

export function lineBreaksIn(text: string): number {
  return text.match(/\r\n?|\n/g)?.length ?? 0;
}

/**
 * Takes rows as they are parsed. Read as a stream, the parser would drop the good rows in its
 * buffer when it meets a bad one; and its own line count takes a quoted CRLF for two lines.
 */
class RowCollector extends Parser {
  readonly rows: CsvRow[] = [];
  nextLine: number = 1;

  override push(cells: string[] | null): boolean {
    if (cells === null) return super.push(null);
    this.rows.push({ line: this.nextLine++, cells });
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

/** Yields the rows that each piece completes. */
export async function* csvRows(
  pieces: AsyncIterable<string>,
  { delimiter, padded, firstLine }: CsvDialect,
): AsyncGenerator<CsvRow[]> {
  const parser = new RowCollector({
    delimiter,
    record_delimiter: ROW_ENDS,
    relax_column_count: true,
    trim: padded,
  });
  parser.nextLine = firstLine;
  // `feed` reports the same error.
  parser.on('error', () => {});

  function* drain(error: Error | null | undefined): Generator<CsvRow[]> {
    yield parser.rows.splice(0);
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
        `the row is longer than ${formatBytes(BODY_BYTES_MAX)}, or a quoted cell is never closed`,
        parser.nextLine,
      );
    }
  }
  yield* drain(await parser.feed());
}
