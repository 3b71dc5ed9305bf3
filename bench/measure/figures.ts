/** Repeated measurements as figures, and figures as Markdown. */
import { cpus } from 'node:os';

export const MB: number = 1_000_000;

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1]! + sorted[sorted.length >> 1]!) / 2;
}

/** Rounds to what a noisy measurement can support. NaN stands for "not measured". */
export function figure(value: number, digits: number = 3): string {
  if (Number.isNaN(value)) return '–';
  return value.toLocaleString('en-US', { maximumSignificantDigits: digits });
}

export function medianAndRange(values: readonly number[]): string {
  if (values.length === 1) return figure(values[0]!);
  return `${figure(median(values))} (${figure(Math.min(...values))}–${figure(Math.max(...values))})`;
}

/** The first `labels` columns are text, and the others are numbers. */
export function table(head: string[], rows: string[][], labels: number = 1): string {
  const rule = head.map((_, index) => (index < labels ? '---' : '--:'));
  return [head, rule, ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

export function machine(): string {
  return `${cpus().length} × ${cpus()[0]?.model}, Node ${process.versions.node}`;
}
