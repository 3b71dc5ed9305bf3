/** Transactions and indexes beside SQLite's, in rounds that interleave the two. */
import { askChild, inScratchFolder } from '../measure/child.js';
import { figure, machine, MB, median, medianAndRange, table } from '../measure/figures.js';
import { journalled } from '../measure/journal.js';
import type { Rates, Trial } from './trial.js';

const TRIAL_SCRIPT: URL = new URL('./trial.js', import.meta.url);
const DOCUMENTS: number = 1_000_000;
const TITLES: Record<Exclude<keyof Rates, 'diskBytes'>, string> = {
  load: 'Load with two indexes, 1,000 in flight',
  lookups: 'Lookups by the unique index',
  pages: 'Pages of 20 by the compound index',
  transfers: 'Durable transfers, 64 clients',
  groupedTransfers: "The same, with SQLite's caller grouping them",
};

interface Plan {
  scale: number;
  seconds: number;
  rounds: number;
  dir: string;
  journal?: string;
}

export function indexedTables({ scale, seconds, rounds, dir, journal }: Plan): string {
  const documents = Math.ceil(scale * DOCUMENTS);
  const results: Record<Trial['store'], Rates[]> = { settledb: [], sqlite: [] };
  const names = Object.keys(results) as Trial['store'][];
  for (let round = 1; round <= rounds; round++) {
    for (const store of round % 2 === 1 ? names : names.toReversed()) {
      console.error(`round ${round} of ${rounds}: accounts, ${store}`);
      const setting = { store, documents, seconds };
      results[store].push(
        journalled(journal, { round, dir, ...setting }, () =>
          inScratchFolder(dir, (folder) =>
            askChild<Rates>(TRIAL_SCRIPT, { ...setting, folder } satisfies Trial),
          ),
        ),
      );
    }
  }
  const valuesOf = (name: keyof Rates, unit: number): number[][] =>
    names.map((store) => results[store].map((rates) => rates[name] / unit));
  const rows = Object.entries(TITLES).map(([name, title]) => {
    const [own, theirs] = valuesOf(name as keyof Rates, 1000) as [number[], number[]];
    return [
      title,
      medianAndRange(own),
      medianAndRange(theirs),
      `${(median(own) / median(theirs)).toFixed(2)}×`,
    ];
  });
  const [ownMb, theirMb] = valuesOf('diskBytes', MB).map((values) => figure(median(values)));
  return [
    `${machine()}. Thousands of calls a second on ${figure(documents, 9)} accounts: medians, with the lowest and the highest round. Rounds: ${rounds}.`,
    table(['Workload', 'settledb', 'sqlite', 'Over sqlite'], rows),
    `After the load, settledb has ${ownMb} MB on disk and SQLite ${theirMb} MB.`,
  ].join('\n\n');
}
