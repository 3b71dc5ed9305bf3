/** Two stores side by side, in rounds that take turns at going first. */
import { askChild, inScratchFolder } from './child.js';
import { median, medianAndRange } from './figures.js';
import { journalled } from './journal.js';

export interface RoundsPlan {
  rounds: number;
  dir: string;
  journal?: string;
}

/** Each trial runs `script` with `setting`, its store's name and a folder. It gives each store's results. */
export function inRounds<Result extends object>(
  { rounds, dir, journal }: RoundsPlan,
  stores: readonly [string, string],
  script: URL,
  setting: object,
): [Result[], Result[]] {
  const results: [Result[], Result[]] = [[], []];
  for (let round = 1; round <= rounds; round++) {
    for (const store of round % 2 === 1 ? stores : stores.toReversed()) {
      console.error(`round ${round} of ${rounds}: ${store}`);
      const trial = { store, ...setting };
      results[stores.indexOf(store)]!.push(
        journalled(journal, { round, dir, ...trial }, () =>
          inScratchFolder(dir, (folder) => askChild<Result>(script, { ...trial, folder })),
        ),
      );
    }
  }
  return results;
}

/** A table's row: each store's rate in thousands, and the first over the second. */
export function sideBySide<Name extends string>(
  title: string,
  results: readonly [Record<Name, number>[], Record<Name, number>[]],
  name: Name,
): string[] {
  const [own, theirs] = results.map((rounds) => rounds.map((rates) => rates[name] / 1000));
  const ratio = median(own!) / median(theirs!);
  return [title, medianAndRange(own!), medianAndRange(theirs!), `${ratio.toFixed(2)}×`];
}
