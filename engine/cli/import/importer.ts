/**
 * Runs an import. A source checks all of its input before it gives the first entry, and only then is
 * the store opened, so input that is refused leaves the store as it was.
 */
import { checkpoint } from '../../api/bulk.js';
import { CouchbaseError, type Bucket, type OpenOptions } from '../../index.js';
import { collectionAt, ensureScopes, type CollectionPath } from '../collection-path.js';
import { BadInputError, messageOf, placeOf } from '../errors.js';
import { formatCount } from '../output.js';
import { withExistingStore, withStore } from '../store-access.js';
import { BulkWriter, type Tally } from './bulk-writer.js';
import type { ImportSource } from './import-source.js';
import { showProgress } from './progress.js';
import { checkIndexesFit, settingsToRestore, type SettingsChoice } from './restored-settings.js';
import type { ErrorCode } from '../../../format/error-codes.js';

/** A smaller import stays in the log, so that a small store remains a few files. */
const CHECKPOINT_BYTES_MIN: number = 16 * 1024 * 1024;

/** Says where an import stopped and how much of it is in the store. `cause` is the reason. */
class ImportStoppedError extends CouchbaseError {
  override readonly code: ErrorCode = 'IMPORT_STOPPED';

  constructor(source: string, documents: number, cause: unknown) {
    const line = cause instanceof BadInputError ? cause.line : undefined;
    const kept = documents === 0 ? 'nothing' : formatCount(documents, 'document');
    super(`${placeOf(source, line)}: ${messageOf(cause)} (${kept} imported)`, { cause });
  }
}

export interface TargetOptions {
  /** Created even if there is no document for it. */
  readonly collection?: CollectionPath;
  readonly settings?: SettingsChoice;
  readonly replicaOptions?: Pick<OpenOptions, 'replicas' | 'replicaTls'>;
}

export async function runImport(
  dir: string,
  { collection, settings: choice, replicaOptions }: TargetOptions,
  source: ImportSource,
  signal: AbortSignal,
): Promise<Tally> {
  const tally: Tally = { documents: 0, overwritten: 0, bytes: 0 };
  const hideProgress = await showProgress(source, () => tally.documents);
  signal.addEventListener('abort', source.cancel);
  try {
    signal.throwIfAborted();
    let next = await source.entries.next();
    const { outline } = source;
    const load = async (bucket: Bucket): Promise<OpenOptions> => {
      const restored = await settingsToRestore(bucket, outline, choice);
      await checkIndexesFit(bucket, outline);
      await ensureScopes(bucket, outline?.emptyScopes ?? []);
      const writer = new BulkWriter(bucket, tally);
      try {
        for (; !next.done && !signal.aborted; next = await source.entries.next()) {
          await writer.write(next.value);
        }
      } finally {
        await writer.drain();
      }
      signal.throwIfAborted();
      // After the documents, since filling an index is quicker than keeping it up.
      for (const { collection: path, name, on, unique } of outline?.indexes ?? [])
        await collectionAt(bucket, path).createIndex(name, { on, unique, signal });
      // Limits come last, as they would cut short the expiries being restored.
      for (const { scope, name, maxExpiry } of restored.collections) {
        await bucket.collections().updateCollection(name, scope, { maxExpiry });
      }
      if (tally.bytes > CHECKPOINT_BYTES_MIN) await checkpoint(bucket);
      return restored.store;
    };
    // A new store gets all of the export's settings at once, but for the limit on expiry.
    const initial = choice === 'store' ? undefined : outline?.settings;
    const settings = await withStore(
      dir,
      collection,
      load,
      initial && { ...initial, maxExpiry: 0 },
      replicaOptions,
    );
    // Only `open` changes a store's settings.
    if (Object.keys(settings).length > 0) await withExistingStore(dir, () => {}, settings);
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
