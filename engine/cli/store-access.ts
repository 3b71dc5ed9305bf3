/** Opening a store for the length of one command. Closing it puts every write on disk. */
import { Option } from 'commander';
import {
  BucketNotFoundError,
  CorruptionError,
  open,
  type Bucket,
  type OpenOptions,
} from '../index.js';
import { formatCollectionPath, type CollectionPath } from './collection-path.js';
import { printError } from './output.js';

type Work<Result> = (bucket: Bucket) => Result | Promise<Result>;

/** No command reads a value twice, so a cache would only take memory. */
const OPTIONS = { cacheBytes: 0, onError: warnOfDamage } as const;

export function readFencedOption(): Option {
  return new Option(
    '--read-fenced',
    'read a copy that a promotion has replaced, though it is out of date',
  );
}

export async function withExistingStore<Result>(
  dir: string,
  work: Work<Result>,
  options?: OpenOptions,
): Promise<Result> {
  return closeAfter(await open(dir, { ...OPTIONS, ...options, create: false }), work);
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
): Promise<Result> {
  const collections = collection === undefined ? [] : [formatCollectionPath(collection)];
  const options = { ...OPTIONS, collections };
  const bucket = await open(dir, { ...options, create: false }).catch((error: unknown) => {
    if (error instanceof BucketNotFoundError) return open(dir, { ...options, ...initialSettings });
    throw error;
  });
  return closeAfter(bucket, work);
}

/** Damage can leave a command working, whereas other troubles reach it as failures. */
function warnOfDamage(error: Error): void {
  if (error instanceof CorruptionError) printError(`warning: ${error.message}`);
}

async function closeAfter<Result>(bucket: Bucket, work: Work<Result>): Promise<Result> {
  try {
    return await work(bucket);
  } finally {
    await bucket.close();
  }
}
