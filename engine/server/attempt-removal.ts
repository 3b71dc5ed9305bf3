/**
 * Keeps a committed attempt in its transaction record until each of its changes is in place. Without
 * that entry, what it has staged counts as never committed. The clean-up of the Node SDK passes over a
 * document that it cannot read, as during a failover, and then removes the entry all the same.
 */
import { CollectionNotFoundError, ScopeNotFoundError } from '../../format/errors.js';
import type { DocumentAccess } from '../api/document-access.js';
import { CollectionName, type Store } from '../store/index.js';
import type { MutationSpec } from '../subdoc/mutation-plan.js';
import { awaitsUnstaging } from '../subdoc/staging.js';
import type { Backend } from './backend.js';
import { Refusal, Status } from './protocol/status.js';
import {
  attemptRemovedBy,
  commitPointIn,
  committedDocumentsIn,
  type DocumentName,
} from './protocol/transaction-requests.js';

/** The transaction record that a request is about. */
interface NamedRecord {
  access: DocumentAccess;
  key: string;
}

/** A client that has more attempts than this past their commit points only has them checked. */
const UNREAD_MAX: number = 1024;

/** One connection's. */
export class AttemptRemovals {
  /**
   * The attempts that it has committed, with the keys of their records, until it reads that record. A
   * clean-up reads it first, so one of these is removed by the transaction itself, which has finished.
   */
  readonly #unread: Map<string, string> = new Map();

  noteLookup(key: string): void {
    for (const [attempt, record] of this.#unread) if (record === key) this.#unread.delete(attempt);
  }

  /** For each mutateIn. It must wait for a promise, which rejects if the request is to be refused. */
  check(
    backend: Backend,
    record: NamedRecord,
    specs: readonly MutationSpec[],
  ): Promise<void> | undefined {
    const { key } = record;
    const committed = commitPointIn(key, specs)?.attempt;
    if (committed !== undefined) {
      if (this.#unread.size === UNREAD_MAX) this.#unread.clear();
      this.#unread.set(committed, key);
    }
    const removed = attemptRemovedBy(key, specs);
    if (removed === undefined || this.#unread.delete(removed)) return undefined;
    return checkFinished(backend, record, removed);
  }
}

async function checkFinished(
  backend: Backend,
  { access, key }: NamedRecord,
  attempt: string,
): Promise<void> {
  const documents = await access.view(key, {}, (record) =>
    record === undefined ? [] : committedDocumentsIn(record.xattrs, attempt),
  );
  if (await backend.areUnstaged(attempt, documents).catch(() => false)) return;
  throw new Refusal(Status.TemporaryFailure, 'the attempt may have changes that are not in place');
}

/** Whether a committed attempt has nothing left to do on these documents. `storeOf` gives the store that has one. */
export async function areUnstagedIn(
  storeOf: (name: DocumentName) => Store,
  attempt: string,
  documents: readonly DocumentName[],
): Promise<boolean> {
  for (const name of documents) if (!(await isUnstaged(storeOf(name), attempt, name))) return false;
  return true;
}

async function isUnstaged(
  { view }: Store,
  attempt: string,
  { scope, collection, key }: DocumentName,
): Promise<boolean> {
  try {
    return await view.document(
      new CollectionName(scope, collection),
      key,
      true,
      (document) => document === undefined || !awaitsUnstaging(document, attempt),
    );
  } catch (error) {
    if (error instanceof CollectionNotFoundError || error instanceof ScopeNotFoundError)
      return true;
    throw error;
  }
}
