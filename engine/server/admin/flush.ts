/** Removing every document. They go as ordinary deletions, so replicas and change feeds follow. */
import { CollectionNotFoundError, DocumentNotFoundError } from '../../../format/errors.js';
import type { Copy } from '../copy.js';

const REMOVALS_IN_FLIGHT: number = 1024;

/** A document that is written meanwhile may stay. */
export async function flush(copy: Copy): Promise<void> {
  const { store, bucket } = copy;
  let removals: Promise<unknown>[] = [];
  let failure: unknown;
  const noteFailure = (error: unknown): void => {
    const isGone =
      error instanceof DocumentNotFoundError || error instanceof CollectionNotFoundError;
    if (!isGone) failure ??= error;
  };
  const finishRemovals = async (): Promise<void> => {
    await Promise.all(removals);
    removals = [];
    if (failure !== undefined) throw failure;
  };

  await store.view.iterate({ collections: () => true }).forEach((found) => {
    const { key, collectionId } = found;
    store.writer.breakLock(found);
    removals.push(
      copy.collection(collectionId).remove(key, { waitIfBusy: true }).catch(noteFailure),
    );
    return removals.length === REMOVALS_IN_FLIGHT ? finishRemovals() : undefined;
  });
  await finishRemovals();
  await bucket.persisted();
}
