/** Removing every document. They go as ordinary deletions, so replicas and change feeds follow. */
import { CollectionNotFoundError, DocumentNotFoundError } from '../../../format/errors.js';
import { EntryState, NO_ENTRY } from '../../store/key-table.js';
import { unlockKey } from '../../store/locks.js';
import { checkNoRecommitIn } from '../../store/recommits.js';
import type { Copy } from '../copy.js';

const REMOVALS_IN_FLIGHT: number = 1024;

/** A document that is written meanwhile may stay. */
export async function flush(copy: Copy): Promise<void> {
  const { store, bucket } = copy;
  const { state, loader } = store;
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

  checkNoRecommitIn(store, () => true);
  for (const vbucket of state.vbuckets) {
    store.checkOpen();
    await loader.load(vbucket);
    await state.runtime.pacer.pause();
    const table = vbucket.table!;
    for (let entry = table.next(NO_ENTRY); entry !== NO_ENTRY; entry = table.next(entry)) {
      const id = table.collectionId(entry);
      if (table.state(entry) !== EntryState.Live || state.catalog.byId(id) === undefined) continue;
      const key = table.key(entry);
      unlockKey(store, vbucket, entry);
      removals.push(copy.collection(id).remove(key, { waitIfBusy: true }).catch(noteFailure));
      if (removals.length === REMOVALS_IN_FLIGHT) await finishRemovals();
    }
  }
  await finishRemovals();
  await bucket.persisted();
}
