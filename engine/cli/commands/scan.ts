import { type Command, Option } from 'commander';
import {
  type Bucket,
  InvalidArgumentError,
  PrefixScan,
  RangeScan,
  SamplingScan,
  ScanTerm,
  type ScanType,
  type Transcoder,
} from '../../index.js';
import {
  collectionAt,
  collectionOption,
  type CollectionOptions,
  DEFAULT_COLLECTION,
  formatCollectionPath,
} from '../collection-path.js';
import { contentMember, lineWithContent } from '../content-member.js';
import { numberOption } from '../number-option.js';
import { printEach, printError } from '../output.js';
import { withStoreToRead } from '../store-access.js';

const NAMES_SHOWN_MAX: number = 10;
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

async function scan(dir: string, options: ScanOptions): Promise<void> {
  const { collection, idsOnly, limit, reverse } = options;
  const type = scanTypeOf(options);
  const transcoder = { decode: contentMember } as Transcoder;
  await withStoreToRead(dir, async (bucket) => {
    const results = collectionAt(bucket, collection).scan(type, {
      idsOnly,
      limit,
      reverse,
      transcoder,
    });
    await printEach(results, lineWithContent);
    if (collection === undefined) pointToOtherCollections(bucket);
  });
}

/** An empty answer would otherwise look like an empty store. */
function pointToOtherCollections(bucket: Bucket): void {
  const filled = bucket
    .stats()
    .collections.filter(({ documents }) => documents > 0)
    .map(formatCollectionPath);
  if (filled.length === 0 || filled.includes(formatCollectionPath(DEFAULT_COLLECTION))) return;
  const more =
    filled.length > NAMES_SHOWN_MAX ? ` and ${filled.length - NAMES_SHOWN_MAX} more` : '';
  printError(
    `the default collection is empty. The documents are in ${filled.slice(0, NAMES_SHOWN_MAX).join(', ')}${more}: name one with --collection`,
  );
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
