/**
 * Runs an import. It stops at the first bad record: all before that one are in the store, and none
 * after it. The store is opened only once the first record has proved good.
 */
import { checkpoint } from '../../api/bulk.js';
import { CouchbaseError, type Bucket } from '../../index.js';
import type { CollectionPath } from '../collection-path.js';
import { BadInputError, messageOf, placeOf } from '../errors.js';
import { formatCount } from '../output.js';
import { withStore } from '../store-access.js';
import { BulkWriter, type Tally } from './bulk-writer.js';
import type { ImportSource } from './import-source.js';
import { showProgress } from './progress.js';

/** A smaller import stays in the log, so that a small store remains a few files. */
const CHECKPOINT_BYTES_MIN: number = 16 * 1024 * 1024;

/** Says where an import stopped and how much of it is in the store. `cause` is the reason. */
class ImportStoppedError extends CouchbaseError {
  override readonly code: string = 'IMPORT_STOPPED';

  constructor(source: string, documents: number, cause: unknown) {
    const line = cause instanceof BadInputError ? cause.line : undefined;
    const kept = documents === 0 ? 'nothing' : formatCount(documents, 'document');
    super(`${placeOf(source, line)}: ${messageOf(cause)} (${kept} imported)`, { cause });
  }
}

export async function runImport(
  dir: string,
  collection: CollectionPath | undefined,
  source: ImportSource,
  signal: AbortSignal,
): Promise<Tally> {
  const tally: Tally = { documents: 0, overwritten: 0, bytes: 0 };
  const hideProgress = await showProgress(source, () => tally.documents);
  signal.addEventListener('abort', source.cancel);
  try {
    signal.throwIfAborted();
    let next = await source.entries.next();
    const load = async (bucket: Bucket): Promise<void> => {
      const writer = new BulkWriter(bucket, tally);
      try {
        for (; !next.done && !signal.aborted; next = await source.entries.next()) {
          await writer.write(next.value);
        }
      } finally {
        await writer.drain();
      }
      signal.throwIfAborted();
      await writer.restoreExpiryLimits();
      if (tally.bytes > CHECKPOINT_BYTES_MIN) await checkpoint(bucket);
    };
    await withStore(dir, collection, load);
    return tally;
  } catch (error) {
    if (tally.documents === 0 && !signal.aborted && !(error instanceof BadInputError)) throw error;
    throw new ImportStoppedError(source.name, tally.documents, signal.reason ?? error);
  } finally {
    hideProgress();
    source.cancel();
    await source.entries.return?.();
  }
}
