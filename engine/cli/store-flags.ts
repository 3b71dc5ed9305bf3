/** The options of `open` as flags. Each flag's name is that of its option. */
import { InvalidArgumentError as BadOptionError, Option } from 'commander';
import { MAX_EXPIRY_SECONDS_MAX, VBUCKETS_MAX } from '../../format/limits.js';
import { checkStoreOptions } from '../api/open.js';
import { DurabilityLevel, InvalidArgumentError, type OpenOptions } from '../index.js';
import { parseBytes, wholeNumber } from './listening.js';
import { modeOption } from './mode-option.js';

const LEVEL_NAMES: readonly string[] = Object.keys(DurabilityLevel).filter((key) => /\D/.test(key));

/** Those that are kept with the data. */
export function settingFlags(): Option[] {
  const seconds = wholeNumber(0, MAX_EXPIRY_SECONDS_MAX);
  return [
    flag('--max-expiry <seconds>', 'the longest life of a document, or 0 for no limit', seconds),
    flag('--purge-interval <seconds>', 'how long tombstones are kept', seconds),
    flag('--durability-level <level>', 'the least durability of any write', parseLevel),
  ];
}

export function storeFlags(): Option[] {
  return [
    flag('--cache-bytes <size>', 'the cache of records (default: 128MiB)', parseBytes),
    flag('--max-log-bytes <size>', 'the log at which writers wait (default: 256MiB)', parseBytes),
    flag(
      '--compaction-threshold <share>',
      'the share of garbage at which to compact (default: 0.3)',
      Number,
    ),
    flag(
      '--compaction-bytes-per-second <size>',
      'the most that compaction copies (default: no limit)',
      parseBytes,
    ),
    flag(
      '--scrub-bytes-per-second <size>',
      'how fast files are checked for damage, or 0 for never (default: 4MiB)',
      parseBytes,
    ),
    ...settingFlags(),
    flag('--vbuckets <count>', 'of a new store (default: 1024)', wholeNumber(1, VBUCKETS_MAX)),
    modeOption(),
  ];
}

/** Picks them out of all of a command's flags, and checks them. */
export function openOptionsIn(flags: object): OpenOptions {
  const known = storeFlags();
  const given = Object.entries(flags).filter(([name]) =>
    known.some((option) => option.attributeName() === name),
  );
  const options = Object.fromEntries(given);
  try {
    checkStoreOptions(options);
  } catch (error) {
    if (!(error instanceof InvalidArgumentError)) throw error;
    const asFlag = (name: string): string =>
      known.find((option) => option.attributeName() === name)?.long ?? name;
    throw new InvalidArgumentError(error.message.replace(/^\w+/, asFlag));
  }
  return options;
}

function flag(flags: string, description: string, parse: (text: string) => number): Option {
  return new Option(flags, description).argParser(parse);
}

function parseLevel(text: string): DurabilityLevel {
  if (LEVEL_NAMES.includes(text)) return DurabilityLevel[text as keyof typeof DurabilityLevel];
  throw new BadOptionError(`It must be one of ${LEVEL_NAMES.join(', ')}.`);
}
