/** Transactions and indexes beside SQLite's, in rounds that interleave the two. */
import { figure, machine, MB, median, table } from '../measure/figures.js';
import { inRounds, type RoundsPlan, sideBySide } from '../measure/rounds.js';
import type { Rates } from './trial.js';

const TRIAL_SCRIPT: URL = new URL('./trial.js', import.meta.url);
const DOCUMENTS: number = 1_000_000;
const TITLES: Record<Exclude<keyof Rates, 'diskBytes'>, string> = {
  load: 'Load with two indexes, 1,000 in flight',
  lookups: 'Lookups by the unique index',
  pages: 'Pages of 20 by the compound index',
  transfers: 'Durable transfers, 64 clients',
  groupedTransfers: "The same, with SQLite's caller grouping them",
};

export function indexedTables(plan: RoundsPlan & { scale: number; seconds: number }): string {
  const { scale, seconds, rounds } = plan;
  const documents = Math.ceil(scale * DOCUMENTS);
  const results = inRounds<Rates>(plan, ['settledb', 'sqlite'], TRIAL_SCRIPT, {
    documents,
    seconds,
  });
  const rows = Object.entries(TITLES).map(([name, title]) =>
    sideBySide(title, results, name as keyof Rates),
  );
  const [ownMb, theirMb] = results.map((each) =>
    figure(median(each.map(({ diskBytes }) => diskBytes / MB))),
  );
  return [
    `${machine()}. Thousands of calls a second on ${figure(documents, 9)} accounts: medians, with the lowest and the highest round. Rounds: ${rounds}.`,
    table(['Workload', 'settledb', 'sqlite', 'Over sqlite'], rows),
    `After the load, settledb has ${ownMb} MB on disk and SQLite ${theirMb} MB.`,
  ].join('\n\n');
}
