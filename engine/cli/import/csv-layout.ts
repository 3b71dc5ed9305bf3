/** Works out from its first rows how a CSV file separates its cells, and which row is its header. */
import { parse, type Info } from 'csv-parse/sync';
import { BadInputError } from '../errors.js';
import { quoted } from '../output.js';
import { isBlank, lineBreaksIn, ROW_ENDS, type CsvDialect } from './csv-rows.js';

const DELIMITERS: readonly string[] = [',', ';', '\t', '|'];
const SAMPLE_ROWS: number = 50;

export interface CsvLayout extends CsvDialect {
  /** Where in the text the header starts. */
  readonly headerAt: number;
  /** The first cell above the header, if rows there are to be skipped. */
  readonly title: string | undefined;
}

/** A row that is not empty. */
interface SampleRow {
  readonly at: number;
  readonly text: string;
  readonly cells: readonly string[];
  readonly filled: number;
  readonly followsGap: boolean;
}

/** The first rows as one delimiter would cut them up. */
interface Reading {
  readonly delimiter: string;
  readonly rows: readonly SampleRow[];
  readonly headerIndex: number;
  readonly hasKeyFields: boolean;
}

export function csvLayout(
  head: string,
  chosenDelimiter: string | undefined,
  keyFields: readonly string[],
): CsvLayout {
  // Excel's way to name the delimiter.
  const [declaration = '', declared] = /^"?sep=(.)"?(?:\r\n?|\n)/i.exec(head) ?? [];
  const given = chosenDelimiter ?? declared;
  const readings = (given === undefined ? DELIMITERS : [given]).map((delimiter): Reading => {
    const rows = sampleRows(head, declaration.length, delimiter);
    const keyed = rows.findIndex((row) => namesAll(row, keyFields));
    const headerIndex = keyed === -1 ? headerByShape(rows) : keyed;
    return { delimiter, rows, headerIndex, hasKeyFields: keyed !== -1 };
  });

  const reading = likeliest(readings);
  const { delimiter, rows, headerIndex } = reading;
  const [first, header] = [rows[0], rows[headerIndex]];
  const headerAt = header?.at ?? declaration.length;
  const firstLine = 1 + lineBreaksIn(head.slice(0, headerAt));
  if (mayStartWithTitle(reading)) {
    throw new BadInputError(
      `${quoted(header!.cells[0]!)} could be a title or the header of one column; remove the rows ` +
        'above the header, name its fields in --key, or choose another --delimiter',
      firstLine,
    );
  }
  const title = header === first ? undefined : first?.cells.find((cell) => !isBlank(cell));
  // In a table that is full from its first row on, a value may merely spell a key field's name.
  if (title !== undefined && !header!.followsGap && first!.filled >= header!.filled) {
    throw new BadInputError(
      `this row names the key's fields, but the one that starts with ${quoted(title)} looks ` +
        'like the header; correct --key, or remove the rows above the header',
      firstLine,
    );
  }

  const afterDelimiters = (header?.text ?? '')
    .replace(/"[^"]*"/g, 'x')
    .split(delimiter)
    .slice(1);
  const padded = afterDelimiters.length > 0 && afterDelimiters.every((name) => name[0] === ' ');
  return { delimiter, padded, firstLine, headerAt, title };
}

/** Lenient, since a title may hold any quotes and `head` may end in the middle of a cell. */
function sampleRows(head: string, start: number, delimiter: string): SampleRow[] {
  const bytes = Buffer.from(head.slice(start));
  const parsed = parse(bytes, {
    delimiter,
    record_delimiter: ROW_ENDS,
    relax_column_count: true,
    relax_quotes: true,
    skip_records_with_error: true,
    info: true,
    to: SAMPLE_ROWS,
  }) as unknown as { record: string[]; info: Info }[];

  const rows: SampleRow[] = [];
  let [at, byteAt, followsGap] = [start, 0, false];
  for (const { record: cells, info } of parsed) {
    const text = bytes.toString('utf8', byteAt, info.bytes);
    const filled = cells.filter((cell) => !isBlank(cell)).length;
    if (filled > 0) rows.push({ at, text, cells, filled, followsGap });
    [at, byteAt, followsGap] = [at + text.length, info.bytes, filled === 0];
  }
  return rows;
}

function namesAll({ cells }: SampleRow, fields: readonly string[]): boolean {
  const names = new Set(
    cells.map((cell) => cell.replace(/^[\s"]+/, '').replace(/"$/, '')).map(fold),
  );
  return fields.length > 0 && fields.every((field) => names.has(fold(field)));
}

function fold(name: string): string {
  return name.trim().toLowerCase();
}

/**
 * The first row, unless a fuller one is set off from what is above it: by an empty row, by the
 * empty cells that a spreadsheet saves after a title, or by the `#` of a comment.
 */
function headerByShape(rows: readonly SampleRow[]): number {
  const most = Math.max(...rows.map(({ filled }) => filled));
  const index = rows.findIndex(({ filled }) => filled === most);
  if (index <= 0 || !matchesNext(rows, index)) return 0;
  const { followsGap, cells: names } = rows[index]!;
  const isTitle = ({ cells, filled, text }: SampleRow): boolean =>
    filled === 1 && !isBlank(cells[0]!) && (cells.length === names.length || text[0] === '#');
  return followsGap || rows.slice(0, index).every(isTitle) ? index : 0;
}

function matchesNext(rows: readonly SampleRow[], index: number): boolean {
  return rows[index]?.cells.length === rows[index + 1]?.cells.length;
}

function widthOf({ rows, headerIndex }: Reading): number {
  return rows[headerIndex]?.cells.length ?? 0;
}

/** A title must not pass for a one-column header, with whole rows as its values. */
function mayStartWithTitle(reading: Reading): boolean {
  const { rows, hasKeyFields } = reading;
  const split = rows.filter(({ cells }) => cells.length > 1);
  return widthOf(reading) === 1 && !hasKeyFields && 2 * split.length >= rows.length;
}

/** Each score settles what those before it leave tied. The highest wins. */
const SCORES: readonly ((reading: Reading) => number)[] = [
  ({ hasKeyFields, rows, headerIndex }) => (hasKeyFields ? -rows[headerIndex]!.at : -Infinity),
  (reading) => Number(widthOf(reading) > 1 && matchesNext(reading.rows, reading.headerIndex)),
  widthOf,
  (reading) => Number(mayStartWithTitle(reading)),
];

function likeliest(readings: readonly Reading[]): Reading {
  const [best, rival] = SCORES.reduce((tied, score) => {
    const highest = Math.max(...tied.map(score));
    return tied.filter((reading) => score(reading) === highest);
  }, readings);
  if (rival !== undefined && widthOf(rival) > 1) {
    throw new BadInputError(
      `cells could be separated by ${JSON.stringify(best!.delimiter)} or by ${JSON.stringify(rival.delimiter)}; choose with --delimiter`,
    );
  }
  return best!;
}
