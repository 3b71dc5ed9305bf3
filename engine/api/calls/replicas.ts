/** Reading a document from every copy at once. */
import { formatCas } from '../../../format/cas.js';
import { DocumentNotFoundError, DocumentUnretrievableError } from '../../../format/errors.js';
import { type DocumentView, notFound, viewOf } from '../../store/index.js';
import { checkBoolean, checkMilliseconds } from '../arguments.js';
import type { DocumentAccess } from '../document-access.js';
import type { CallOptions } from '../options.js';

const TIMEOUT_MS: number = 2500;

export interface DocumentOfCopy extends DocumentView {
  isReplica: boolean;
}

/** The replicas are asked only if the active copy has no answer. */
export async function readAnyCopy(
  access: DocumentAccess,
  key: string,
  { timeout }: CallOptions,
): Promise<DocumentOfCopy> {
  const [active, ...replicas] = readersOf(access, key, timeout);
  return active!()
    .catch((first: unknown) =>
      Promise.any([Promise.reject(first), ...replicas.map((read) => read())]),
    )
    .catch((cause: AggregateError) => {
      const reasons = cause.errors.map(({ message }: Error) => message).join('; ');
      throw new DocumentUnretrievableError(`no copy has given ${JSON.stringify(key)}: ${reasons}`, {
        cause,
      });
    });
}

/** The active copy's result comes first. A copy that has no such document is left out. */
export async function readAllCopies(
  access: DocumentAccess,
  key: string,
  options: CallOptions & { allowPartial?: boolean },
): Promise<DocumentOfCopy[]> {
  const allowPartial = checkBoolean('allowPartial', options.allowPartial, false);
  const outcomes = await Promise.allSettled(
    readersOf(access, key, options.timeout).map((read) => read()),
  );
  const found = outcomes.flatMap((outcome) =>
    outcome.status === 'fulfilled' ? [outcome.value] : [],
  );
  const errors = outcomes.flatMap((outcome) =>
    outcome.status === 'rejected' ? [outcome.reason as Error] : [],
  );
  const cause = errors.find((error) => !(error instanceof DocumentNotFoundError));
  if (cause !== undefined && !allowPartial) {
    throw new DocumentUnretrievableError(
      `not every copy has given ${JSON.stringify(key)}: ${cause.message}`,
      { cause },
    );
  }
  if (found.length === 0)
    throw errors.find((error) => error instanceof DocumentNotFoundError) ?? cause;
  return found;
}

/** Throws at once for what no copy could answer: a closed bucket, a bad key, an unknown collection. */
function readersOf(
  access: DocumentAccess,
  key: string,
  timeout: number | undefined,
): (() => Promise<DocumentOfCopy>)[] {
  const { store, replicaSet } = access.context;
  const timeoutMs = checkMilliseconds('timeout', timeout ?? 0) || TIMEOUT_MS;
  access.checkNotIsolated('a read from replicas');
  store.checkOpen();
  const { id } = store.catalog.resolve(access.collection);
  const vbucket = store.view.vbucketOf(key);
  const active = (): Promise<DocumentOfCopy> =>
    access.view(key, {}, (document) => {
      if (document === undefined) throw notFound(key);
      const xattrs = new Map([...document.xattrs].map(([name, text]) => [name, Buffer.from(text)]));
      return { ...document, body: Buffer.from(document.body), xattrs, isReplica: false };
    });
  return [
    active,
    ...replicaSet.links.map((link) => async (): Promise<DocumentOfCopy> => {
      const bytes = await store.finishBeforeClose(link.read(id, key, timeoutMs));
      if (bytes.length === 0) throw notFound(key);
      const document = viewOf(store.view.recordIn(bytes), vbucket);
      if (await hasExpiredHere(access, key, document)) throw notFound(key);
      return { ...document, isReplica: true };
    }),
  ];
}

/** A replica may not have the tombstone yet, and its clock may be behind or have been set back. */
async function hasExpiredHere(
  { context: { store }, collection }: DocumentAccess,
  key: string,
  { expiry, cas }: DocumentView,
): Promise<boolean> {
  if (!store.view.mayHaveExpired(expiry)) return false;
  try {
    return await store.view.head(
      collection,
      key,
      (found) => found === undefined || formatCas(found.casSeconds, found.casNanos) !== cas,
    );
  } catch {
    // The active copy cannot tell, which is when a replica's answer is of most use.
    return store.view.isPast(expiry);
  }
}
