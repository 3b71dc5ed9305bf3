/** The flags that say how to read CSV. Most settle something that a file can leave ambiguous. */
import { Option } from 'commander';
import { InvalidArgumentError } from '../../index.js';
import { quoted } from '../output.js';

const QUOTES = ['double', 'none'] as const;
const ROW_ACTIONS = ['skip', 'keep'] as const;
const DECIMAL_MARKS = ['point', 'comma'] as const;

export interface CsvOptions {
  /** Its fields help to find the header. */
  readonly key?: { readonly fields: readonly string[] };
  readonly delimiter?: string;
  readonly quote?: (typeof QUOTES)[number];
  /** The header's line, counted from 1. */
  readonly header?: number;
  readonly fields?: readonly string[];
  readonly totals?: (typeof ROW_ACTIONS)[number];
  readonly units?: (typeof ROW_ACTIONS)[number];
  readonly inferTypes?: boolean;
  readonly decimalMark?: (typeof DECIMAL_MARKS)[number];
}

export const CSV_FLAGS: Record<Exclude<keyof CsvOptions, 'key'>, string> = {
  delimiter: '--delimiter',
  quote: '--quote',
  header: '--header',
  fields: '--fields',
  totals: '--totals',
  units: '--units',
  inferTypes: '--infer-types',
  decimalMark: '--decimal-mark',
};

export function csvOptions(): Option[] {
  return [
    new Option('--delimiter <char>', 'what separates cells, if not , ; | or tab').argParser(
      parseDelimiter,
    ),
    new Option('--quote <kind>', 'whether quotes enclose cells, or are text').choices(QUOTES),
    new Option('--header <line>', 'the line that names the columns').argParser(parseLine),
    new Option(
      '--fields <a,b,c>',
      "the columns' names, if there is no header; with --header, in its place",
    ).argParser(parseFields),
    new Option('--totals <action>', 'what to do with a row of totals').choices(ROW_ACTIONS),
    new Option('--units <action>', 'what to do with a row of units under the header').choices(
      ROW_ACTIONS,
    ),
    new Option('--infer-types', 'store numbers and booleans as such, not as strings'),
    new Option('--decimal-mark <mark>', 'infer types, and read numbers with this mark')
      .choices(DECIMAL_MARKS)
      .implies({ inferTypes: true }),
  ];
}

function parseDelimiter(text: string): string {
  if (text === '\\t' || text === 'tab') return '\t';
  if (/^[^"\r\n]$/u.test(text)) return text;
  throw new InvalidArgumentError('--delimiter takes "tab" or one character other than a quote');
}

function parseLine(text: string): number {
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text);
  throw new InvalidArgumentError(`--header takes a line number, such as 1, not ${quoted(text)}`);
}

function parseFields(text: string): string[] {
  const names = text.split(',').map((name) => name.trim());
  if (!names.includes('') && new Set(names).size === names.length) return names;
  throw new InvalidArgumentError(
    '--fields takes a different name for each column, as in id,name,n',
  );
}
