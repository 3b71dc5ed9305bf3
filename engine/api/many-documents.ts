/** `getMany`, `count` and `removeAll`. */
import { DocumentNotFoundError, InvalidArgumentError } from '../../format/errors.js';
import { DocumentWalk } from '../scan/document-walk.js';
import { checkKey, DurabilityLevel, type Reader, Transaction } from '../store/index.js';
import { checkBoolean, checkSignal, invalid } from './arguments.js';
import type { DocumentAccess } from './document-access.js';
import { CALL_OPTION_NAMES, type OptionsCheck, optionsCheck } from './option-names.js';
import type { GetOptions, WriteOptions } from './options.js';
import { readResultOf } from './read-and-change.js';
import type { GetResult } from './results.js';
import { PrefixScan, selectionOf } from './scan-types.js';
import { checkTranscoder } from './values.js';

export type GetManyOptions = Omit<GetOptions, 'project'>;

export interface CountOptions {
  /** Only the keys that start with this. */
  prefix?: string;
}

export interface RemoveAllOptions extends CountOptions, WriteOptions {
  /** Stops it. What has been removed by then stays removed. */
  signal?: AbortSignal;
}

const GET_MANY_KEYS_MAX: number = 100_000;
/** So that reads which wait for the disk overlap. */
const READS_IN_FLIGHT: number = 64;
const REMOVALS_IN_FLIGHT: number = 1000;

const checkGetManyOptions: OptionsCheck = optionsCheck('getMany', {
  transcoder: true,
  withExpiry: true,
  ...CALL_OPTION_NAMES,
});
const checkCountOptions: OptionsCheck = optionsCheck('count', {
  prefix: true,
  ...CALL_OPTION_NAMES,
});
const checkRemoveAllOptions: OptionsCheck = optionsCheck('removeAll', {
  prefix: true,
  signal: true,
  durabilityLevel: true,
  durabilityPersistTo: true,
  durabilityReplicateTo: true,
  waitIfBusy: true,
  ...CALL_OPTION_NAMES,
});

export function getMany(
  access: DocumentAccess,
  keys: readonly string[],
  options: GetManyOptions | undefined,
): Promise<(GetResult | undefined)[]> {
  if (!Array.isArray(keys) || keys.length > GET_MANY_KEYS_MAX)
    throw invalid('the keys', `a list of at most ${GET_MANY_KEYS_MAX} strings`, keys);
  const wanted: string[] = [...keys];
  for (const key of wanted) checkKey(key);
  const given = checkGetManyOptions(options);
  const transcoder = checkTranscoder(given.transcoder, 'decode');
  const withExpiry = checkBoolean('withExpiry', given.withExpiry, false);
  return access.atOneInstant(async (reader) => {
    reader.resolve(access.collection);
    const results: (GetResult | undefined)[] = [];
    const read = async (key: string): Promise<GetResult | undefined> =>
      reader.get(
        access.collection,
        key,
        (record, cas) => record && readResultOf(record, cas, transcoder, withExpiry),
      );
    for (let at = 0; at < wanted.length; at += READS_IN_FLIGHT)
      results.push(...(await allOrFirstFailure(wanted.slice(at, at + READS_IN_FLIGHT).map(read))));
    return results;
  });
}

export function count(
  access: DocumentAccess,
  options: CountOptions | undefined,
): Promise<number> | number {
  const { prefix = '' } = checkCountOptions(options);
  const { view, tallies } = access.context.store;
  if (prefix === '' && access.reader === view && !view.mayHoldExpired()) {
    view.checkOpen();
    const { id } = view.resolve(access.collection);
    view.checkNoRecommitIn((collection) => collection.id === id);
    return tallies.of(id).documents;
  }
  return access.atOneInstant((reader) => walkOfKeys(access, reader, prefix).count());
}

/** It goes through the keys once, in order, so one that is written behind it stays. */
export async function removeAll(
  access: DocumentAccess,
  options: RemoveAllOptions | undefined,
): Promise<number> {
  const { context, writer } = access;
  const given = checkRemoveAllOptions(options);
  // It takes the place of no options at all for any other call, and here that would mean every document.
  if (options === null) throw invalid('options', 'an object', options);
  if ('prefix' in given && given.prefix === undefined)
    throw new InvalidArgumentError(
      'prefix is undefined, which would remove every document: leave it out if that is meant',
    );
  const { prefix = '' } = given;
  const signal = checkSignal(given.signal);
  const controls = context.controls({ ...given, waitIfBusy: given.waitIfBusy ?? true });
  const remove = (key: string): Promise<number> =>
    writer
      .write(access.mutation(key, 'present', undefined, {}), controls, () => 1)
      .catch(unlessMissing);

  const walk = walkOfKeys(access, access.reader, prefix);
  let removed = 0;
  for (let hasEnded = false; !hasEnded;) {
    const keys: string[] = [];
    while (!hasEnded && keys.length < REMOVALS_IN_FLIGHT) {
      const step = walk.advance();
      if (step === true) keys.push(walk.key);
      else if (step === false) hasEnded = true;
      else await context.store.finishBeforeClose(step);
    }
    try {
      signal?.throwIfAborted();
      for (const one of await allOrFirstFailure(keys.map(async (key) => remove(key))))
        removed += one;
    } catch (error) {
      // The transaction's function could catch this, and commit the removals so far.
      if (writer instanceof Transaction) writer.abort(error);
      throw error;
    }
  }
  // A document may be missing through an earlier removal that a power cut could still undo.
  if (
    controls.level >= DurabilityLevel.MajorityAndPersistOnMaster &&
    writer === context.store.writer
  )
    await context.store.finishBeforeClose(context.store.persisted());
  return removed;
}

function walkOfKeys(
  { context, collection }: DocumentAccess,
  reader: Reader,
  prefix: string,
): DocumentWalk {
  reader.checkOpen();
  const plan = {
    selection: selectionOf(new PrefixScan(prefix), () => 0),
    reverse: false,
    idsOnly: true,
  };
  return new DocumentWalk(context.store, reader.resolve(collection), plan, reader);
}

function unlessMissing(error: Error): number {
  if (error instanceof DocumentNotFoundError) return 0;
  throw error;
}

/** Unlike `Promise.all`, it leaves no call under way. */
async function allOrFirstFailure<Value>(calls: Promise<Value>[]): Promise<Value[]> {
  await Promise.allSettled(calls);
  return Promise.all(calls);
}
