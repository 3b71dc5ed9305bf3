/** The check that a new unique index passes before the catalog gets it. */
import { hasNull } from '../../../format/order/index-entry.js';
import { UniqueIndexError } from '../../../format/storage-errors.js';
import type { Cancellation } from '../../../wal/tasks/cancellation.js';
import type { Pacer } from '../../../wal/tasks/pacer.js';
import type { KeyStates } from '../keys/key-states.js';
import { rangeOfPrefix } from '../order/key-cursor.js';
import type { LiveIndex } from '../order/live-indexes.js';
import type { ReadView } from '../read/read-view.js';
import type { TupleHolders } from '../read/tuple-holders.js';
import type { WritePath } from '../write/write-path.js';

export interface DuplicatesDeps {
  pacer: Pacer;
  states: KeyStates;
  view: ReadView;
  holders: TupleHolders;
  path: WritePath;
}

/** Throws if two documents share a tuple. The index is filled, so it already refuses new duplicates. */
export async function checkNoDuplicates(
  deps: DuplicatesDeps,
  index: LiveIndex,
  cancellation: Cancellation,
): Promise<void> {
  const { pacer, states, view, path } = deps;
  // These were staged before the index refused anything.
  const unchecked = states
    .beingWrittenIn(index.collectionId)
    .map((state) => ({ state, indexing: state.indexing }));
  while (
    unchecked.some(({ state, indexing }) => indexing !== undefined && state.indexing === indexing)
  )
    await cancellation.waitFor(path.progress());

  const cursor = view.keys({ space: index.space, range: rangeOfPrefix(''), reverse: false });
  let previous: string | undefined;
  for (let step = cursor.advance(); step !== 'end'; step = cursor.advance()) {
    if (step === 'key') {
      const { bytes, keyAt } = cursor;
      const tuple = bytes.toString('latin1', keyAt, index.coder.tupleEnd(bytes, keyAt));
      if (tuple === previous && !hasNull(tuple) && index.isFilled) {
        for (let wait; (wait = checkHolders(deps, index, tuple)) !== undefined;) await wait;
      }
      previous = tuple;
    }
    const wait = step instanceof Promise ? step : pacer.pause();
    if (wait !== undefined) await cancellation.waitFor(wait);
  }
}

/** One of them may have changed or expired since the cursor passed it. After a promise, it must be asked again. */
function checkHolders(
  { view, holders }: DuplicatesDeps,
  index: LiveIndex,
  tuple: string,
): Promise<void> | undefined {
  const keys = holders.keysOf(index, tuple);
  if (keys instanceof Promise) return keys;
  let first: string | undefined;
  for (const key of keys) {
    const found = view.currentNow(index.collectionId, key);
    if (found instanceof Promise) return found;
    if (found === undefined || !view.shows(found)) continue;
    if (first !== undefined) throw new UniqueIndexError(index.name, key, first);
    first = key;
  }
  return undefined;
}
