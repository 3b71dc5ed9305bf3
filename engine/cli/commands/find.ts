import { type Command, Option } from 'commander';
import { isScalar } from '../../../format/order/index-entry.js';
import type { FindOptions, IndexValue, Transcoder } from '../../index.js';
import { parsedJson } from '../../store/index.js';
import { collectionAt, collectionOption, type CollectionOptions } from '../collection-path.js';
import { contentMember, lineWithContent } from '../content-member.js';
import { numberOption } from '../number-option.js';
import { print, printEach } from '../output.js';
import { withStoreToRead } from '../store-access.js';
import { checkNotInCluster } from './indexes.js';

interface Flags
  extends CollectionOptions, Pick<FindOptions, 'limit' | 'after' | 'reverse' | 'idsOnly'> {
  gt?: string;
  gte?: string;
  lt?: string;
  lte?: string;
  text?: boolean;
  count?: boolean;
}

export function registerFind(program: Command): void {
  program
    .command('find')
    .summary('print documents by their values in an index, as JSON Lines')
    .description(
      'Print the documents that have these values in an index, or all that it has, in its order. A ' +
        'value that reads as a JSON number, string, true, false or null is that. Any other is text.',
    )
    .argument('<dir>', "the store's folder")
    .argument('<index>', "the index's name")
    .argument('[values...]', 'one for each of the leading fields')
    .addOption(new Option('--gt <value>', 'the next field is above this').conflicts('gte'))
    .option('--gte <value>', 'the next field is at least this')
    .addOption(new Option('--lt <value>', 'the next field is below this').conflicts('lte'))
    .option('--lte <value>', 'the next field is at most this')
    .option('--text', 'take every value as text, even one like 42')
    .addOption(numberOption('--limit', 1, 'stop after this many'))
    .option('--after <cursor>', 'go on after the row with this cursor')
    .option('--reverse', 'start with the last')
    .option('--ids-only', 'print only keys and cursors')
    .addOption(
      new Option('--count', 'print only their number').conflicts(['limit', 'after', 'idsOnly']),
    )
    .addOption(collectionOption('the collection'))
    .action(find);
}

async function find(dir: string, name: string, texts: string[], flags: Flags): Promise<void> {
  const valueOf = (text: string): IndexValue => {
    const value = flags.text ? text : parsedJson(text);
    return isScalar(value) ? value : text;
  };
  const key = texts.length === 0 ? undefined : texts.map(valueOf);
  const [gt, gte, lt, lte] = [flags.gt, flags.gte, flags.lt, flags.lte].map((text) =>
    text === undefined ? undefined : valueOf(text),
  );
  const { limit, after, reverse, idsOnly } = flags;
  const transcoder = { decode: contentMember } as Transcoder;
  checkNotInCluster(dir);
  await withStoreToRead(dir, async (bucket) => {
    const index = collectionAt(bucket, flags.collection).index(name);
    if (flags.count) return print(`${await index.count(key, { gt, gte, lt, lte })}\n`);
    await printEach(
      index.find(key, { gt, gte, lt, lte, limit, after, reverse, idsOnly, transcoder }),
      lineWithContent,
    );
  });
}
