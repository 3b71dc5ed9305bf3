/** Opening a store, or attaching to its owner, for the length of one command. Closing it puts every write on disk. */
import { Option } from 'commander';
import { BucketNotFoundError, CorruptionError, type Bucket, type OpenOptions } from '../index.js';
import { formatCollectionPath, type CollectionPath } from './collection-path.js';
import { showingMigration } from './migration-progress.js';
import { printError } from './output.js';
import { openForCommand } from '../sharing/open.js';

type Work<Result> = (bucket: Bucket) => Result | Promise<Result>;

export function readFencedOption(): Option {
  return new Option(
    '--read-fenced',
    'read a copy that a promotion has replaced, though it is out of date',
  );
}

/** Changes no byte of the store. */
export async function withStoreToRead<Result>(
  dir: string,
  work: Work<Result>,
  options?: OpenOptions,
): Promise<Result> {
  return withExistingStore(dir, work, { ...options, readOnly: true });
}

export async function withExistingStore<Result>(
  dir: string,
  work: Work<Result>,
  options?: OpenOptions,
): Promise<Result> {
  return whileOpen(
    (common) => openForCommand(dir, { ...common, ...options, create: false }),
    work,
    options?.readOnly,
  );
}

/**
 * Creates the store and the collection if they are missing, so check all arguments first.
 * `initialSettings` apply only to a store that this call creates.
 */
export async function withStore<Result>(
  dir: string,
  collection: CollectionPath | undefined,
  work: Work<Result>,
  initialSettings?: OpenOptions,
  replicaOptions?: OpenOptions,
): Promise<Result> {
  const collections = collection === undefined ? [] : [formatCollectionPath(collection)];
  return whileOpen((common) => {
    const options = { ...common, ...replicaOptions, collections };
    return openForCommand(dir, { ...options, create: false }).catch((error: unknown) => {
      if (error instanceof BucketNotFoundError)
        return openForCommand(dir, { ...options, ...initialSettings });
      throw error;
    });
  }, work);
}

/**
 * Damage can leave a command working, whereas other troubles reach it as failures. The warnings come
 * last, so that a damaged place that ends the command is named only by its failure.
 */
async function whileOpen<Result>(
  openWith: (options: OpenOptions) => Promise<Bucket>,
  work: Work<Result>,
  readOnly?: boolean,
): Promise<Result> {
  let damage: CorruptionError[] = [];
  const onError = (error: Error): void => {
    if (error instanceof CorruptionError) damage.push(error);
  };
  try {
    // No command reads a value twice, so a cache would only take memory.
    const bucket = await showingMigration(
      (onMigration) => openWith({ cacheBytes: 0, onError, onMigration }),
      readOnly,
    );
    return await closeAfter(bucket, work);
  } catch (error) {
    if (error instanceof CorruptionError) {
      damage = damage.filter(({ file, offset }) => file !== error.file || offset !== error.offset);
    }
    throw error;
  } finally {
    for (const { message } of damage) printError(`warning: ${message}`);
  }
}

async function closeAfter<Result>(bucket: Bucket, work: Work<Result>): Promise<Result> {
  try {
    return await work(bucket);
  } finally {
    await bucket.close();
  }
}
