/** settledb with millions of documents, and with 100: rates, memory, opening and cold reads. */
import { dirname } from 'node:path';
import { strictEqual } from 'node:assert';
import { askChild, inScratchFolder } from '../measure/child.js';
import { figure, machine, MB, medianAndRange, table } from '../measure/figures.js';
import { journalled } from '../measure/journal.js';
import type { Setting, Steps } from './step.js';

const STEP_SCRIPT: URL = new URL('./step.js', import.meta.url);
/** Filling level with more would take longer than all else. */
const LEVEL_DOCUMENTS_MAX: number = 10_000_000;
const SMALL_STORE_DOCUMENTS: number = 100;

interface Plan {
  millions: number[];
  scale: number;
  seconds: number;
  rounds: number;
  dir: string;
  journal?: string;
}

type Answer<Step extends keyof Steps> = Awaited<ReturnType<Steps[Step]>>;
type Figures = Record<string, number>;

function run<Step extends keyof Steps>(step: Step, setting: Setting): Answer<Step> {
  return askChild(STEP_SCRIPT, { ...setting, step });
}

function measureLarge(setting: Setting): Figures {
  const filled = run('fill', setting);
  const clean = run('open', setting);
  const { one, many, keyBytes } = run('readCold', setting);
  run('crash', setting);
  const crashed = run('open', setting);
  strictEqual(clean.closedCleanly && !crashed.closedCleanly, true);
  return {
    'Load, thousands a second': filled.load.perSecond / 1000,
    'Get, uniform, median µs': 1000 * filled.gets.p50Ms,
    'Durable updates by 256 writers, thousands a second': filled.durable.perSecond / 1000,
    'Memory for each key, bytes': filled.keyBytes,
    'The same after a reopen': keyBytes,
    'JavaScript heap, MB': filled.heapBytes / MB,
    'Resident memory, MB': filled.residentBytes / MB,
    'Peak resident memory, MB': filled.peakBytes / MB,
    'Disk, bytes a document': clean.diskBytes / setting.documents,
    'Open to first get after a close, ms': clean.firstGetMs,
    'The same for level, ms': levelOpenMs(setting),
    'First scan of 20 after a close, ms': clean.firstScanMs,
    'Open to first get after a crash, ms': crashed.firstGetMs,
    'First scan of 20 after a crash, ms': crashed.firstScanMs,
    'Cold gets by 1 reader, thousands a second': one.perSecond / 1000,
    'Cold gets by 64 readers, thousands a second': many.perSecond / 1000,
    "The event loop's p99 delay under those 64, ms": many.loopP99Ms,
  };
}

function levelOpenMs(setting: Setting): number {
  if (setting.documents > LEVEL_DOCUMENTS_MAX) return NaN;
  return inScratchFolder(dirname(setting.folder), (folder) => {
    run('fillLevel', { ...setting, folder });
    return run('openLevel', { ...setting, folder }).firstGetMs;
  });
}

function measureSmall(setting: Setting): Answer<'open'> {
  run('loadOnly', setting);
  return run('open', setting);
}

export function sizeTables({ millions, scale, seconds, rounds, dir, journal }: Plan): string {
  const sizes = millions.map((size) => Math.ceil(scale * size * 1_000_000));
  const large = sizes.map((): Figures[] => []);
  const small: Answer<'open'>[] = [];
  for (let round = 1; round <= rounds; round++) {
    const inStore = <Result>(documents: number, measure: (setting: Setting) => Result): Result =>
      journalled(journal, { round, dir, part: measure.name, documents, seconds }, () =>
        inScratchFolder(dir, (folder) => measure({ folder, documents, seconds: 2 * seconds })),
      );
    for (const [index, documents] of sizes.entries()) {
      console.error(`round ${round} of ${rounds}: ${figure(documents, 9)} documents`);
      large[index]!.push(inStore(documents, measureLarge));
    }
    small.push(inStore(SMALL_STORE_DOCUMENTS, measureSmall));
  }

  const rows = Object.keys(large[0]![0]!).map((title) => [
    title,
    ...large.map((runs) => medianAndRange(runs.map((figures) => figures[title]!))),
  ]);
  const smallMs = medianAndRange(small.map(({ firstGetMs, closeMs }) => firstGetMs + closeMs));
  return [
    `${machine()}. Medians, with the lowest and the highest round. Rounds: ${rounds}.`,
    table(['Documents', ...sizes.map((size) => figure(size, 9))], rows),
    `A store of ${SMALL_STORE_DOCUMENTS} documents opens, answers a get and closes in ${smallMs} ms, and takes ${figure(small[0]!.diskBytes / 1000)} KB.`,
  ].join('\n\n');
}
