/** Overwriting or removing a damaged record is the only way to be rid of it, so a write must do without reading it. */
import { RecordKind } from '../../../format/record.js';
import { IndexEntry, Trait } from '../../../format/seqno-index.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { errnoOf } from '../../../wal/io/disk.js';
import type { KeyProbe } from '../keys/key-probe.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import type { VBucket } from '../keys/vbucket.js';
import type { ReadView } from '../read/read-view.js';

export interface Unreadable {
  entry: IndexEntry;
  error: Error;
}

/** Gives what the seqno index has of the key whose read has failed, or else the error that the write must fail with. */
export async function describeUnreadable(
  { loader, view }: { loader: LookupLoader; view: ReadView },
  vbucket: VBucket,
  key: KeyProbe,
  error: Error,
): Promise<Unreadable | Error> {
  const isDamaged = error instanceof CorruptionError;
  if (!isDamaged && errnoOf(error.cause) !== 'EIO') return error;
  const entries: IndexEntry[] = [];
  try {
    await loader.listCurrent(
      vbucket,
      (entry) => entry.hash === key.hash && entries.push(Object.assign(new IndexEntry(), entry)),
    );
  } catch {
    return error;
  }
  // A sector that fails now may be read later, and the xattrs in it would then have been lost for nothing.
  const isUsable = entries.length === 1 && (isDamaged || (entries[0]!.traits & Trait.Bare) !== 0);
  if (!isUsable) return error;
  const entry = entries[0]!;
  if (entry.kind !== RecordKind.Mutation) return { entry, error };

  // The document may be another key's that has the same hash. If damage has also taken the order of
  // keys, nothing can tell, and only this write can mend the store.
  const isOwn = await hasDocument(view, key).catch(
    (cause: unknown) => isDamaged && cause instanceof CorruptionError,
  );
  return isOwn ? { entry, error } : error;
}

async function hasDocument(
  view: ReadView,
  { collectionId, bytes, length }: KeyProbe,
): Promise<boolean> {
  const bound = { key: bytes.subarray(0, length), isExclusive: false };
  const cursor = view.keys({
    space: collectionId,
    range: { lower: bound, upper: bound },
    reverse: false,
  });
  for (;;) {
    const step = await cursor.advance();
    if (step === 'key' || step === 'end') return step === 'key';
  }
}
