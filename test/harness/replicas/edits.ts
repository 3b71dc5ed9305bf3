/**
 * Calls whose result depends on what a document held, or on the time. The ledger does not follow
 * them: they must fail only as the API allows, and leave the same documents on every copy.
 */
import type { Collection } from '../../../engine/api/collection.js';
import type { WriteOptions } from '../../../engine/api/options.js';
import { MutateInSpec } from '../../../engine/api/subdoc/specs.js';
import type { Random } from '../random.js';
import { codeOf } from '../violation.js';

/** An expiry is at most this long, or outlasts the run. */
export const SHORT_EXPIRY_SECONDS_MAX: number = 2;
export const LOCK_SECONDS: number = 1;
const EXPIRIES: readonly number[] = [0, 1, SHORT_EXPIRY_SECONDS_MAX, 86_400];
const KEYS: readonly string[] = ['edited0', 'edited1'];
const COUNTER_KEY: string = 'counter';
export const EDITED_KEYS: readonly string[] = [...KEYS, COUNTER_KEY];
const REFUSALS: ReadonlySet<string> = new Set(['CAS_MISMATCH', 'DOCUMENT_LOCKED']);

type Edit = (
  docs: Collection,
  key: string,
  options: WriteOptions & { expiry: number },
) => Promise<unknown>;

const EDITS: readonly Edit[] = [
  (docs, key, options) => docs.upsert(key, {}, options),
  (docs, key, { durabilityLevel, timeout }) => docs.remove(key, { durabilityLevel, timeout }),
  (docs, key, { expiry }) => docs.touch(key, expiry),
  (docs, _, options) => docs.binary().increment(COUNTER_KEY, 1, { ...options, initial: 0 }),
  async (docs, key, options) => {
    const { cas, content } = await docs.getAndLock(key, LOCK_SECONDS);
    return docs.replace(key, content, { ...options, cas });
  },
  // A system xattr outlives its document, in the tombstone.
  (docs, key, options) =>
    docs.mutateIn(
      key,
      [MutateInSpec.increment('_audit.edits', 1, { xattr: true, createPath: true })],
      options,
    ),
];

export async function editAtRandom(
  docs: Collection,
  options: WriteOptions,
  random: Random,
): Promise<void> {
  const key = random.pick(KEYS);
  try {
    await random.pick(EDITS)(docs, key, { ...options, expiry: random.pick(EXPIRIES) });
  } catch (error) {
    if (!REFUSALS.has(codeOf(error))) throw error;
  }
}
