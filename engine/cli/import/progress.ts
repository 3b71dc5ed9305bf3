import { formatCount } from '../output.js';
import type { ImportSource } from './import-source.js';

const BAR_WIDTH: number = 24;

/**
 * Draws the progress of an import on standard error, if that is a terminal, until the returned
 * function is called. The cursor and the terminal's modes are left alone, so that Ctrl-C has
 * nothing to restore.
 */
export async function showProgress(
  source: ImportSource,
  documents: () => number,
): Promise<() => void> {
  if (!process.stderr.isTTY) return () => {};
  const { MultiBar, Format } = (await import('cli-progress')).default;
  // A `SingleBar` ends by moving back to its first line, and would erase the notes printed since.
  const bars = new MultiBar({
    forceRedraw: true,
    barsize: BAR_WIDTH,
    clearOnComplete: true,
    linewrap: true,
    // Each redraw reads the counters, so the import spends nothing on updates.
    format: (options): string => {
      const { share, detail } = source.progress();
      const done = `${formatCount(documents(), 'document')}, ${detail}`;
      const part = Math.min(share ?? 0, 1);
      const drawn = `[${Format.BarFormat(part, options)}] ${Math.floor(part * 100)}%  `;
      // A line that wraps cannot be drawn over.
      return (share === undefined ? done : drawn + done).slice(
        0,
        (process.stderr.columns || 80) - 1,
      );
    },
  });
  bars.create(1, 0);
  bars.update();
  return () => bars.stop();
}
