/** Works out from its first rows how a CSV file separates its cells, and which row is its header. */
import { parse, type Info } from 'csv-parse/sync';
import { BadInputError } from '../errors.js';
import { quoted } from '../output.js';
import { isBlank, lineBreaksIn, ROW_ENDS, type CsvDialect } from './csv-cells.js';
import { describesColumns, headerSigns } from './csv-header-signs.js';
import type { CsvOptions } from './csv-options.js';

const DELIMITERS: readonly string[] = [',', ';', '\t', '|'];
const SAMPLE_ROWS: number = 50;
/** More rows than this above the header, comments aside, are not taken for a title. */
const TITLE_ROWS_MAX: number = 5;

export interface CsvLayout extends CsvDialect {
  /** Where in the text the table starts, with its header if it has one. */
  readonly tableAt: number;
  /** The line on which the table starts. */
  readonly firstLine: number;
  /** The first cell above the header, if rows there are to be skipped. */
  readonly title: string | undefined;
  /** Whether the first column has values but no name, like the index of a data frame. */
  readonly hasIndexColumn: boolean;
  /** Whether the row under the header looks like units, or like a second line of names. */
  readonly hasUnitsRow: boolean;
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

export function csvLayout(head: string, options: CsvOptions): CsvLayout {
  const { quote, fields, key } = options;
  // Excel's way to name the delimiter.
  const [declaration = '', declared] = /^"?sep=(.)"?(?:\r\n?|\n)/i.exec(head) ?? [];
  const start =
    options.header === undefined ? declaration.length : startOfLine(head, options.header);
  const isStartGiven = options.header !== undefined || fields !== undefined;
  const given = options.delimiter ?? declared;
  const readings = (given === undefined ? DELIMITERS : [given]).map((delimiter): Reading => {
    const rows = sampleRows(head, start, delimiter, quote !== 'none');
    const candidates = isStartGiven ? rows.slice(0, fields === undefined ? 1 : 0) : rows;
    const keyed = candidates.findIndex((row) => namesAll(row, key?.fields ?? []));
    const headerIndex = isStartGiven ? 0 : keyed === -1 ? headerByShape(rows) : keyed;
    return { delimiter, rows, headerIndex, hasKeyFields: keyed !== -1 };
  });

  const fitting = readings.filter((each) => widthOf(each) === fields?.length);
  const reading = likeliest(fitting.length > 0 ? fitting : readings);
  const { delimiter, rows, headerIndex } = reading;
  const [header, next] = [rows[headerIndex], rows[headerIndex + 1]];
  const tableAt = header?.at ?? start;
  const firstLine = 1 + lineBreaksIn(head.slice(0, tableAt));
  if (!isStartGiven && header !== undefined) checkHeader(reading, firstLine);
  const title = headerIndex === 0 ? undefined : firstValueOf(rows[0]!);

  const afterDelimiters = (header?.text ?? '')
    .replace(/"[^"]*"/g, 'x')
    .split(delimiter)
    .slice(1);
  const padded = afterDelimiters.length > 0 && afterDelimiters.every((name) => name[0] === ' ');
  const hasIndexColumn =
    next !== undefined &&
    isBlank(header!.cells[0]!) &&
    !isBlank(header!.cells[1] ?? '') &&
    !isBlank(next.cells[0]!);
  const hasHeader = fields === undefined || options.header !== undefined;
  const data = rows.slice(headerIndex + 2).map(({ cells }) => cells);
  const hasUnitsRow = hasHeader && next !== undefined && describesColumns(next.cells, data);
  return { delimiter, quote, padded, firstLine, tableAt, title, hasIndexColumn, hasUnitsRow };
}

function startOfLine(head: string, line: number): number {
  if (line === 1) return 0;
  const lineBreak = [...head.matchAll(/\r\n?|\n/g)][line - 2];
  const start = lineBreak === undefined ? head.length : lineBreak.index + lineBreak[0].length;
  if (start < head.length) return start;
  throw new BadInputError(`--header ${line} is past the end of the input, or of its first 64 KiB`);
}

function firstValueOf({ cells }: SampleRow): string {
  return cells.find((cell) => !isBlank(cell))!;
}

/** Refuses a choice of header by which a row of data could become names, or be skipped as a title. */
function checkHeader(reading: Reading, line: number): void {
  const { rows, headerIndex, hasKeyFields } = reading;
  const [first, header] = [rows[0]!, rows[headerIndex]!];
  if (mayStartWithTitle(reading)) {
    throw new BadInputError(
      `${quoted(header.cells[0]!)} could be a title or the header of one column; give the ` +
        "header's line with --header, or choose another --delimiter",
      line,
    );
  }
  const below = rows.slice(headerIndex + 1).map(({ cells }) => cells);
  const { namesAColumn, valueLike } = headerSigns(header.cells, below);
  const looksLikeData = valueLike !== undefined && !namesAColumn;
  if (header === first) {
    if (hasKeyFields || !looksLikeData) return;
    throw new BadInputError(
      `this row looks like data, as ${quoted(valueLike)} does not look like a name; ` +
        `name the columns with --fields a,b,c, or if it is the header, add --header ${line}`,
      line,
    );
  }

  // In a table that is full from its first row on, a value may merely spell a key field's name.
  if (!header.followsGap && first.filled >= header.filled) {
    throw new BadInputError(
      `this row names the key's fields, but the one that starts with ${quoted(firstValueOf(first))} ` +
        `looks like the header; correct --key, or add --header ${line}`,
      line,
    );
  }
  const above = rows.slice(0, headerIndex).filter(({ text }) => text[0] !== '#');
  const wide = above.filter(({ filled }) => filled > 1).length;
  const isTitle =
    hasKeyFields || (above.length <= TITLE_ROWS_MAX && wide <= (namesAColumn ? 1 : 0));
  if (isTitle && !looksLikeData) return;
  throw new BadInputError(
    `this row has ${header.filled} values and could be the header, but the rows above it, from ` +
      `${quoted(firstValueOf(first))} on, could be data; give every row the same columns, or give ` +
      "the header's line with --header",
    line,
  );
}

/** Lenient, since a title may hold any quotes and `head` may end in the middle of a cell. */
function sampleRows(head: string, start: number, delimiter: string, quote: boolean): SampleRow[] {
  const bytes = Buffer.from(head.slice(start));
  const parsed = parse(bytes, {
    delimiter,
    record_delimiter: ROW_ENDS,
    relax_column_count: true,
    quote,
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
