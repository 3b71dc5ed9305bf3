/** `npm run bench`. */
import { mkdirSync } from 'node:fs';
import { Argument, Command, Option } from 'commander';
import { chart } from './compare/chart.js';
import { ENGINE_NAMES } from './compare/engines.js';
import { compare, type Plan } from './compare/rounds.js';
import { suites, WORKLOADS } from './compare/suites.js';
import { comparisonTables } from './compare/tables.js';
import { describeDisk } from './disk/report.js';
import { surveyDisk } from './disk/survey.js';
import { positiveInteger, positiveNumber } from './flags.js';
import { indexedTables } from './indexed/tables.js';
import { install } from './optional-packages.js';
import { overloadReport } from './overload/report.js';
import { tidy, writeChart, writePart } from './page.js';
import { sizeTables } from './scale/sizes.js';
import { sharedTables, takeoverReport } from './shared/tables.js';
import { outputOfScript } from './measure/script.js';

type Flags = Plan & { millions: number[]; write?: true };

const scripted =
  (name: string, form: 'markdown' | 'text') =>
  ({ dir }: Flags): string =>
    outputOfScript(new URL(`./${name}.js`, import.meta.url), dir, form);

/** Each returns Markdown. */
const parts: Record<string, (flags: Flags) => string | Promise<string>> = {
  compare(flags) {
    const isChosen = ({ name }: { name: string }): boolean => flags.workloads.includes(name);
    const needsData = suites.some((suite) => suite.needsPeers && suite.workloads.some(isChosen));
    if (needsData || flags.engines.includes('sqlite')) install('peers');
    const comparison = compare(flags);
    if (flags.write) writeChart(chart(comparison));
    return comparisonTables(comparison);
  },
  indexed(flags) {
    install('peers');
    return indexedTables(flags);
  },
  shared(flags) {
    install('peers');
    return sharedTables(flags);
  },
  takeover: takeoverReport,
  overload: overloadReport,
  sizes: sizeTables,
  scans: scripted('scan', 'markdown'),
  lookups: scripted('lookup-in', 'markdown'),
  feed: scripted('feed', 'text'),
  space: scripted('space', 'markdown'),
  backup: scripted('backup', 'markdown'),
  stalls: scripted('stall', 'text'),
  replication: scripted('replication', 'text'),
  scrub: scripted('scrub', 'text'),
  sdk: scripted('sdk', 'text'),
  async disk({ dir, seconds }) {
    mkdirSync(dir, { recursive: true });
    const { signal } = new AbortController();
    const report = await surveyDisk(dir, { seconds, signal, onStep: console.error });
    return `\`\`\`text\n${describeDisk(report)}\`\`\``;
  },
};

function someOf(flags: string, description: string, all: readonly string[]): Option {
  return new Option(flags, description).choices(all).default(all, 'all').conflicts('write');
}

const workloadNames = WORKLOADS.map(({ name }) => name);
const command = new Command('npm run bench --')
  .addArgument(
    new Argument('[parts...]', 'what to measure')
      .choices([...Object.keys(parts), 'all'])
      .default(['compare']),
  )
  .addOption(someOf('--engines <names...>', 'the stores to compare', ENGINE_NAMES))
  .addOption(someOf('--workloads <names...>', 'the workloads to compare them on', workloadNames))
  .addOption(
    new Option('--scale <factor>', 'multiplies the numbers of documents')
      .argParser(positiveNumber)
      .default(1)
      .conflicts('write'),
  )
  .addOption(
    new Option('--millions <list>', 'the numbers of documents for sizes, such as 1,10,50')
      .argParser((list) => list.split(',').map(positiveNumber))
      .default([1, 10]),
  )
  .option('--seconds <n>', 'the length of a read workload; updates take twice', positiveNumber, 3)
  .option('--rounds <n>', 'runs of each store', positiveInteger, 3)
  .option('--dir <folder>', 'a folder on the disk to measure', '.bench')
  .option('--journal <file>', 'keep finished trials there, and skip those it already has')
  .option('--write', 'put the results in docs/performance.md')
  .parse();
const flags = command.opts<Flags>();

const chosen = command.processedArgs[0] as string[];
for (const name of chosen.includes('all') ? Object.keys(parts) : chosen) {
  const markdown = await parts[name]!(flags);
  console.log(`\n${await tidy(markdown)}`);
  if (flags.write) await writePart(name, markdown);
}
