/** Works out from its first lines how a CSV file separates its cells. */
import { BadInputError } from '../errors.js';

const DELIMITERS: readonly string[] = [',', ';', '\t', '|'];

export interface CsvDialect {
  readonly delimiter: string;
  /** Whether the header pads its delimiters, as in `id, name`. Spaces are then only layout. */
  readonly padded: boolean;
  /** Whether line 1 is Excel's `sep=;` rather than data. */
  readonly declared: boolean;
}

export function csvDialect(head: string, chosenDelimiter: string | undefined): CsvDialect {
  const declaration = /^"?sep=(.)"?[\r\n]/i.exec(head);
  const lines = head
    .slice(declaration?.[0].length)
    .replace(/"[^"]*"?/g, 'x')
    .split(/[\r\n]/);
  const delimiter = chosenDelimiter ?? declaration?.[1] ?? commonestDelimiter(lines);
  const header = lines.find((line) => line.includes(delimiter)) ?? '';
  const afterDelimiters = header.split(delimiter).slice(1);
  return {
    delimiter,
    padded: afterDelimiters.length > 0 && afterDelimiters.every((name) => name.startsWith(' ')),
    declared: declaration !== null,
  };
}

/** Looks past lines with no delimiter, so that a title cannot pass for a one-column header. */
function commonestDelimiter(lines: readonly string[]): string {
  const line = lines.find((text) => DELIMITERS.some((delimiter) => text.includes(delimiter)));
  if (line === undefined) return ',';
  const counts = DELIMITERS.map((delimiter) => line.split(delimiter).length);
  const most = Math.max(...counts);
  const [delimiter = ',', rival] = DELIMITERS.filter((_, index) => counts[index] === most);
  if (rival !== undefined) {
    throw new BadInputError(
      `cells could be separated by ${JSON.stringify(delimiter)} or by ${JSON.stringify(rival)}; choose with --delimiter`,
    );
  }
  return delimiter;
}
