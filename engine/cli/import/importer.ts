/**
 * Runs an import. It stops at the first bad record: all before that one are in the store, and none
 * after it. The store is opened only once the first record has proved good.
 */
import { checkpoint } from '../../api/bulk.js';
import { CouchbaseError, type Bucket } from '../../index.js';
import { BadInputError, messageOf } from '../errors.js';
import type { ExportEntry } from '../export-line.js';
import { formatCount, printError } from '../output.js';
import { withStore } from '../store-access.js';
import { BulkWriter, type Tally } from './bulk-writer.js';
import { entryOf, type EntryOptions } from './entries.js';
import { Input } from './input.js';
import { showProgress } from './progress.js';
import { readRecords, type ReadOptions } from './records.js';

/** A smaller import stays in the log, so that a small store remains a few files. */
const CHECKPOINT_BYTES_MIN: number = 16 * 1024 * 1024;

export type ImportOptions = EntryOptions & ReadOptions;

/** Says where an import stopped and how much of it is in the store. `cause` is the reason. */
class ImportStoppedError extends CouchbaseError {
  override readonly code: string = 'IMPORT_STOPPED';

  constructor(source: string, documents: number, cause: unknown) {
    const line = cause instanceof BadInputError ? cause.line : undefined;
    const kept = documents === 0 ? 'nothing' : formatCount(documents, 'document');
    super(`${placeOf(source, line)}: ${messageOf(cause)} (${kept} imported)`, { cause });
  }
}

function placeOf(source: string, line: number | undefined): string {
  return line === undefined ? source : `${source}, line ${line}`;
}

export async function importFile(
  dir: string,
  file: string | undefined,
  options: ImportOptions,
): Promise<Tally> {
  const input = await Input.open(file);
  const tally: Tally = { documents: 0, overwritten: 0, bytes: 0 };
  const hideProgress = await showProgress(input, () => tally.documents);
  try {
    const records = await readRecords(input, options, (message, line) =>
      printError(`note: ${placeOf(input.name, line)}: ${message}`),
    );
    const nextEntry = async (): Promise<ExportEntry | undefined> => {
      const next = await records.next();
      return next.done ? undefined : entryOf(next.value, options);
    };
    const first = await nextEntry();
    await withStore(dir, options.collection, (bucket) => load(bucket, first, nextEntry, tally));
    return tally;
  } catch (error) {
    if (tally.documents === 0 && !(error instanceof BadInputError)) throw error;
    throw new ImportStoppedError(input.name, tally.documents, error);
  } finally {
    hideProgress();
    input.close();
  }
}

async function load(
  bucket: Bucket,
  first: ExportEntry | undefined,
  nextEntry: () => Promise<ExportEntry | undefined>,
  tally: Tally,
): Promise<void> {
  const writer = new BulkWriter(bucket, tally);
  try {
    for (let entry = first; entry !== undefined; entry = await nextEntry()) {
      await writer.write(entry);
    }
  } finally {
    await writer.drain();
  }
  await writer.restoreExpiryLimits();
  if (tally.bytes > CHECKPOINT_BYTES_MIN) await checkpoint(bucket);
}
