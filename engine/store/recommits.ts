/**
 * The keys whose prepare was found open at a restart or a promotion. Such a write may have been
 * acknowledged, and the key table does not show it until it is committed again. So no reader may
 * give what the table has under the key, or pass the key over.
 */
import { DurableWriteReCommitInProgressError } from '../../format/errors.js';
import { VBUCKETS_MAX } from '../../format/limits.js';
import type { KnownCollection } from './catalog.js';
import type { StoreParts } from './store-parts.js';

export interface Recommit {
  /** In `prepares.recommitting` until the write is committed. No key joins that set later. */
  keyId: number;
  key: string;
}

export type CollectionFilter = (collection: KnownCollection) => boolean;

export function recommitsIn(
  { state, prepares }: StoreParts,
  isWanted: CollectionFilter,
): Recommit[] {
  return [...prepares.recommitting].flatMap((keyId) => {
    const table = state.vbuckets[keyId % VBUCKETS_MAX]!.table!;
    const entry = Math.floor(keyId / VBUCKETS_MAX);
    const collection = state.catalog.byId(table.collectionId(entry));
    return collection !== undefined && isWanted(collection)
      ? [{ keyId, key: table.key(entry) }]
      : [];
  });
}

/** For a reader of whole collections, before it starts. */
export function checkNoRecommitIn(parts: StoreParts, isWanted: CollectionFilter): void {
  const [first] = recommitsIn(parts, isWanted);
  if (first !== undefined) throw recommitInProgress(first.key);
}

export function recommitInProgress(key: string): DurableWriteReCommitInProgressError {
  return new DurableWriteReCommitInProgressError(
    `a durable write to ${JSON.stringify(key)} was found unfinished, and waits for replicas`,
  );
}
