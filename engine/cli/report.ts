/**
 * Lays out any object for reading: nested objects are indented and lists of objects are tables.
 * A field's name gives its unit: `liveBytes` is a size and `syncMs` a duration.
 */
import { isJsonObject, type JsonObject } from './json-text.js';
import { formatBytes, formatNumber, printable } from './output.js';

const INDENT: string = '  ';

export function formatReport(report: object): string {
  return `${fieldLines(report).join('\n')}\n`;
}

function fieldLines(report: object): string[] {
  const fields = Object.entries(report).filter(([, value]) => value !== undefined);
  const width = Math.max(...fields.map(([name]) => labelOf(name).length));
  return fields.flatMap(([name, value]) => {
    const nested = nestedLines(value);
    return nested === undefined
      ? `${labelOf(name).padEnd(width)}  ${formatValue(name, value)}`
      : [labelOf(name), ...nested.map((line) => INDENT + line)];
  });
}

function nestedLines(value: unknown): string[] | undefined {
  if (Array.isArray(value) && value.length > 0 && value.every(isJsonObject)) {
    return tableLines(value);
  }
  return isJsonObject(value) && !(value instanceof Error) ? fieldLines(value) : undefined;
}

function tableLines(rows: readonly JsonObject[]): string[] {
  const names = [...new Set(rows.flatMap((row) => Object.keys(row)))];
  const columns = names.map((name) => {
    const cells = [labelOf(name), ...rows.map((row) => formatValue(name, row[name] ?? ''))];
    const width = Math.max(...cells.map((cell) => cell.length));
    const numeric = rows.some((row) => typeof row[name] === 'number');
    return cells.map((cell) => (numeric ? cell.padStart(width) : cell.padEnd(width)));
  });
  return Array.from({ length: rows.length + 1 }, (_, index) =>
    columns
      .map((cells) => cells[index])
      .join('  ')
      .trimEnd(),
  );
}

function labelOf(name: string): string {
  return name
    .replace(/(?<=[a-z])Ms$/, '')
    .replace(/(?<=[a-z\d]{2})[A-Z]/g, (initial) => ` ${initial.toLowerCase()}`);
}

function formatValue(name: string, value: unknown): string {
  if (Array.isArray(value) && value.length === 0) return 'none';
  if (typeof value !== 'number') return printable(String(value));
  if (/^bytes|Bytes/.test(name)) return formatBytes(value);
  return name.endsWith('Ms') ? `${formatNumber(value)} ms` : formatNumber(value);
}
