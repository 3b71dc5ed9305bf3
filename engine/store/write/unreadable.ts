/** Overwriting or removing a damaged record is the only way to be rid of it, so a write must do without reading it. */
import { IndexEntry, Trait } from '../../../format/seqno-index.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { errnoOf } from '../../../wal/io/disk.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import type { VBucket } from '../keys/vbucket.js';

export interface Unreadable {
  entry: IndexEntry;
  error: Error;
}

/** Gives what the seqno index has of the key whose read has failed, or else the error that the write must fail with. */
export async function describeUnreadable(
  loader: LookupLoader,
  vbucket: VBucket,
  hash: number,
  error: Error,
): Promise<Unreadable | Error> {
  const isDamaged = error instanceof CorruptionError;
  if (!isDamaged && errnoOf(error.cause) !== 'EIO') return error;
  const entries: IndexEntry[] = [];
  try {
    await loader.listCurrent(
      vbucket,
      (entry) => entry.hash === hash && entries.push(Object.assign(new IndexEntry(), entry)),
    );
  } catch {
    return error;
  }
  // A sector that fails now may be read later, and the xattrs in it would then have been lost for nothing.
  const isUsable = entries.length === 1 && (isDamaged || (entries[0]!.traits & Trait.Bare) !== 0);
  return isUsable ? { entry: entries[0]!, error } : error;
}
