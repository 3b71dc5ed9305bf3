import type { Progress } from '../index.js';
import { formatBytes } from './output.js';

/** Runs `work` with a progress bar on standard error, if that is a terminal and `work` reports any. */
export async function withProgressBar<Result>(
  work: (onProgress: ((progress: Progress) => void) | undefined) => Promise<Result>,
  formatAmount: (amount: number) => string = formatBytes,
): Promise<Result> {
  if (!process.stderr.isTTY) return work(undefined);
  const { SingleBar } = (await import('cli-progress')).default;
  const bar = new SingleBar({
    barsize: 24,
    clearOnComplete: true,
    linewrap: true,
    format: '[{bar}] {percentage}%  {value} of {total}',
    formatValue: (value, _, name) => (name === 'percentage' ? `${value}` : formatAmount(value)),
  });
  try {
    return await work(({ doneBytes, totalBytes }) => {
      if (doneBytes === 0) bar.start(totalBytes, 0);
      else bar.update(doneBytes);
    });
  } finally {
    bar.stop();
  }
}
