/** Scans and index reads a page at a time. The owner keeps nothing of them between pages. */
import type { DocumentAccess } from '../document-access.js';
import { Deferral } from '../deferral.js';
import { type Query, ScanIterator, walkOf } from './scan-iterator.js';

/** Its content, if it has any, is an `Undecoded`. */
export interface PageRow {
  id: string;
  cursor?: string;
  content?: unknown;
}

export interface Page {
  rows: PageRow[];
  isLast: boolean;
  /** For the `source` of the next page's query. */
  source: number;
}

/** With `atOneInstant`, no other caller's write comes between the rows. */
export async function readPage(
  access: DocumentAccess,
  signal: AbortSignal | undefined,
  query: Query,
  limit: number,
  atOneInstant: boolean,
): Promise<Page> {
  const deferral = new Deferral();
  const plan = { query, limit, signal, decoder: deferral };
  const read = async (reader: DocumentAccess['reader']): Promise<Page> => {
    const iterator = new ScanIterator<PageRow>(access, reader, plan);
    const rows: PageRow[] = [];
    try {
      await iterator.rest(rows, () => deferral.isFull);
    } catch (error) {
      // The rows before a failure are given first, and the next page meets it again.
      if (rows.length === 0) throw error;
    }
    return { rows, isLast: iterator.hasEnded, source: iterator.source };
  };
  return atOneInstant ? access.atOneInstant(read) : read(access.reader);
}

export function countRows(access: DocumentAccess, query: Query): Promise<number> {
  return access.atOneInstant((reader) => walkOf(access, reader, query).count());
}
