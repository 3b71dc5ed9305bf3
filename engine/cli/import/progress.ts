import { formatBytes, formatCount } from '../output.js';
import type { Input } from './input.js';

const BAR_WIDTH: number = 24;

/**
 * Draws the progress of an import on standard error, if that is a terminal, until the returned
 * function is called. The cursor and the terminal's modes are left alone, so that Ctrl-C has
 * nothing to restore.
 */
export async function showProgress(input: Input, documents: () => number): Promise<() => void> {
  if (!process.stderr.isTTY) return () => {};
  const { SingleBar, Format } = (await import('cli-progress')).default;
  const { totalBytes } = input;
  const bar = new SingleBar({
    barsize: BAR_WIDTH,
    clearOnComplete: true,
    linewrap: true,
    // Each redraw reads the counters, so the import spends nothing on updates.
    format: (options): string => {
      const done = `${formatCount(documents(), 'document')}, ${formatBytes(input.bytesRead)}`;
      if (!totalBytes) return done;
      const share = Math.min(input.bytesRead / totalBytes, 1);
      const drawn = Format.BarFormat(share, options);
      return `[${drawn}] ${Math.floor(share * 100)}%  ${done} of ${formatBytes(totalBytes)}`;
    },
  });
  bar.start(totalBytes ?? 0, 0);
  return () => bar.stop();
}
