import { type Entry, EntryState, type KeyTable, NO_ENTRY } from '../store/key-table.js';
import type { Store } from '../store/store.js';

const ENTRIES_PER_SLICE: number = 128;

/**
 * Visits a collection's documents in one key table, expired ones too, and lets the event loop turn.
 * Entries never move, so one that is there throughout is visited once.
 */
export async function walkTable(
  store: Store,
  table: KeyTable,
  collectionId: number,
  visit: (entry: Entry) => void,
): Promise<void> {
  let count = 0;
  for (let entry = table.next(NO_ENTRY); entry !== NO_ENTRY; entry = table.next(entry)) {
    if (count++ % ENTRIES_PER_SLICE === 0) {
      await store.state.runtime.pacer.pause();
      store.checkOpen();
    }
    if (table.state(entry) === EntryState.Live && table.collectionId(entry) === collectionId) {
      visit(entry);
    }
  }
}
