import { type Command, Option } from 'commander';
import {
  InvalidArgumentError,
  PrefixScan,
  RangeScan,
  SamplingScan,
  ScanTerm,
  type ScanResult,
  type ScanType,
  type Transcoder,
} from '../../index.js';
import { collectionAt, collectionOption, type CollectionOptions } from '../collection-path.js';
import { contentMember } from '../content-member.js';
import { printEach, quoted } from '../output.js';
import { withExistingStore } from '../store-access.js';

const RANGE_OPTIONS: string[] = ['from', 'after', 'to', 'before'];

interface ScanOptions extends CollectionOptions {
  prefix?: string;
  from?: string;
  after?: string;
  to?: string;
  before?: string;
  sample?: number;
  seed?: number;
  limit?: number;
  reverse?: boolean;
  idsOnly?: boolean;
}

export function registerScan(program: Command): void {
  program
    .command('scan')
    .summary('print documents in key order, as JSON Lines')
    .description(
      'Print the documents of a collection as JSON Lines, in the order of their keys: all of ' +
        'them, or those in a range, with a prefix or in a random sample.',
    )
    .argument('<dir>', "the store's folder")
    .addOption(new Option('--prefix <text>', 'keys that start with this').conflicts(RANGE_OPTIONS))
    .option('--from <key>', 'this key and later ones')
    .addOption(new Option('--after <key>', 'later keys than this').conflicts('from'))
    .option('--to <key>', 'this key and earlier ones')
    .addOption(new Option('--before <key>', 'earlier keys than this').conflicts('to'))
    .addOption(
      numberOption('--sample', 1, 'this many keys at random').conflicts([
        'prefix',
        ...RANGE_OPTIONS,
      ]),
    )
    .addOption(numberOption('--seed', 0, 'makes a sample repeatable'))
    .addOption(numberOption('--limit', 1, 'stop after this many'))
    .option('--reverse', 'start with the last key')
    .option('--ids-only', 'print only the keys')
    .addOption(collectionOption('the collection'))
    .action(scan);
}

function numberOption(flag: string, min: number, description: string): Option {
  return new Option(`${flag} <number>`, description).argParser((text) => {
    if (/^\d{1,15}$/.test(text) && Number(text) >= min) return Number(text);
    throw new InvalidArgumentError(`${flag} takes a whole number from ${min}, not ${quoted(text)}`);
  });
}

async function scan(dir: string, options: ScanOptions): Promise<void> {
  const { collection, idsOnly, limit, reverse } = options;
  const type = scanTypeOf(options);
  const transcoder = { decode: contentMember } as Transcoder;
  await withExistingStore(dir, async (bucket) => {
    const results = collectionAt(bucket, collection).scan(type, {
      idsOnly,
      limit,
      reverse,
      transcoder,
    });
    await printEach(results, lineOf);
  });
}

function scanTypeOf({ prefix, from, after, to, before, sample, seed }: ScanOptions): ScanType {
  if (sample !== undefined) return new SamplingScan(sample, seed);
  if (seed !== undefined) throw new InvalidArgumentError('--seed needs --sample');
  if (prefix !== undefined) return new PrefixScan(prefix);
  return new RangeScan(termOf(from, after), termOf(to, before));
}

function termOf(inclusive?: string, exclusive?: string): ScanTerm | undefined {
  const term = inclusive ?? exclusive;
  return term === undefined ? undefined : new ScanTerm(term, inclusive === undefined);
}

function lineOf({ content, ...rest }: Partial<ScanResult<string>>): string {
  const line = JSON.stringify(rest);
  return content === undefined ? `${line}\n` : `${line.slice(0, -1)},${content}}\n`;
}
