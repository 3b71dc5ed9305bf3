/** The caller's side of `getMany`, `count` and `removeAll`. */
import { InvalidArgumentError } from '../../format/errors.js';
import { checkKey } from '../store/index.js';
import { checkBoolean, checkSignal, invalid } from './arguments.js';
import { ON_COLLECTION } from './calls/table.js';
import { CALL_OPTION_NAMES, type OptionsCheck, optionsCheck } from './option-names.js';
import type { GetOptions, WriteOptions } from './options.js';
import { inOneSnapshot } from './paged-scan.js';
import type { GetResult } from './results.js';
import type { CollectionRoute } from './route.js';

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
/** Of one call, when the documents do not fit in one answer of the owner. */
const PAGE_KEYS_MAX: number = 1024;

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
  durable: true,
  durabilityLevel: true,
  durabilityPersistTo: true,
  durabilityReplicateTo: true,
  waitIfBusy: true,
  ...CALL_OPTION_NAMES,
});

/** @internal */
export async function getMany(
  route: CollectionRoute,
  keys: readonly string[],
  options: GetManyOptions | undefined,
): Promise<(GetResult | undefined)[]> {
  if (!Array.isArray(keys) || keys.length > GET_MANY_KEYS_MAX)
    throw invalid('the keys', `a list of at most ${GET_MANY_KEYS_MAX} strings`, keys);
  const wanted: string[] = [...keys];
  for (const key of wanted) checkKey(key);
  const given = checkGetManyOptions(options);
  const transcoder = route.decoderOf(given);
  const withExpiry = checkBoolean('withExpiry', given.withExpiry, false);
  const first = await route
    .timed(given)
    .call(ON_COLLECTION.getMany, wanted, withExpiry, transcoder);
  if (first.length === wanted.length) return first;
  return inOneSnapshot(route, async (still) => {
    const results: (GetResult | undefined)[] = [];
    while (results.length < wanted.length) {
      const page = wanted.slice(results.length, results.length + PAGE_KEYS_MAX);
      results.push(...(await still.call(ON_COLLECTION.getMany, page, withExpiry, transcoder)));
    }
    return results;
  });
}

/** @internal */
export function count(
  route: CollectionRoute,
  options: CountOptions | undefined,
): Promise<number> | number {
  const { prefix = '' } = checkCountOptions(options);
  return route.call(ON_COLLECTION.count, prefix);
}

/** @internal */
export async function removeAll(
  route: CollectionRoute,
  options: RemoveAllOptions | undefined,
): Promise<number> {
  const given = checkRemoveAllOptions(options);
  // It takes the place of no options at all for any other call, and here that would mean every document.
  if (options === null) throw invalid('options', 'an object', options);
  if ('prefix' in given && given.prefix === undefined)
    throw new InvalidArgumentError(
      'prefix is undefined, which would remove every document: leave it out if that is meant',
    );
  const { prefix = '' } = given;
  // It is counted here, since one owner may begin the work and the next finish it.
  let removed = 0;
  const onRemoved = (more: number): void => void (removed += more);
  await route.call(ON_COLLECTION.removeAll, checkSignal(given.signal), prefix, onRemoved, given);
  return removed;
}
