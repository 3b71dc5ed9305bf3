/** A consumer of the change feed, which goes on from its saved cursor whatever has happened. */
import type { Bucket } from '../../../engine/api/bucket.js';
import type { Change, DropChange } from '../../../engine/api/changes.js';
import type { OpenOptions } from '../../../engine/api/open.js';
import {
  BucketClosedError,
  CorruptionError,
  StaleCursorError,
  StorageError,
  SyncFailedError,
} from '../../../format/storage-errors.js';
import { sleep } from '../../../wal/io/clock.js';
import { verbatim } from '../model/contents.js';
import type { Random } from '../random.js';
import { Violation } from '../violation.js';
import type { FeedEntry } from './journal.js';
import type { Host } from './operation.js';
import { NO_PURGE_SECONDS } from './plan.js';

const RETRY_MS: number = 500;
const LAG_MS_MAX: number = 50;

/** Reads to the feed's end. `save` may make it wait. */
export async function consume(
  bucket: Bucket,
  { purgeInterval = NO_PURGE_SECONDS }: OpenOptions,
  from: { since: string | undefined; follow: boolean },
  save: (entry: FeedEntry) => void | Promise<void>,
): Promise<void> {
  for (let { since } = from; ; since = undefined) {
    try {
      const feed = bucket.changes({ ...from, since, includeDrops: true, transcoder: verbatim(0) });
      for await (const change of feed) await save(entryOf(change));
      return;
    } catch (error) {
      if (!(error instanceof StaleCursorError)) throw error;
      if (error.reason !== 'purged' || purgeInterval >= NO_PURGE_SECONDS) {
        throw new Violation('feed', `a saved cursor was refused: ${error.message}`, error);
      }
      await save({ type: 'feed', cursor: undefined });
    }
  }
}

/** Follows the feed, at times lagging, until the bucket closes or fails for good. */
export async function follow(
  bucket: Bucket,
  options: OpenOptions,
  saved: string | undefined,
  random: Random,
  { clock, note }: Host,
): Promise<void> {
  const lagShare = random.pick([0, 0.1, 0.5]);
  let cursor = saved;
  const save = async (entry: FeedEntry): Promise<void> => {
    ({ cursor } = entry);
    note(entry);
    if (random.chance(lagShare)) await sleep(clock, random.fraction() * LAG_MS_MAX);
  };
  for (;;) {
    try {
      return await consume(bucket, options, { since: cursor, follow: true }, save);
    } catch (error) {
      if (error instanceof BucketClosedError) return;
      if (!(error instanceof StorageError || error instanceof CorruptionError)) throw error;
      note({ type: 'feed', cursor, failure: error.code });
      if (error instanceof SyncFailedError || error instanceof CorruptionError) return;
      await sleep(clock, RETRY_MS);
    }
  }
}

function entryOf(change: Change | DropChange): FeedEntry {
  const { cursor } = change;
  if (change.type === 'drop') {
    const dropped = change.collections.map(({ scope, name }) => `${scope}.${name}/`);
    return { type: 'feed', cursor, dropped };
  }
  const { scope, collection, key, cas, seqno, vbucket } = change;
  const document =
    change.type === 'mutation'
      ? { body: change.content, flags: change.flags, expiry: change.expiryTime, xattrs: {} }
      : undefined;
  const stamp = { cas, seqno, vbucket };
  return {
    type: 'feed',
    cursor,
    change: { key: `${scope}.${collection}/${key}`, document, stamp },
  };
}
