/** Snapshots and transactions. */
import { UnsupportedOperationError } from '../../../format/errors.js';
import { type Reader, TRANSACTION_MS_MAX, type Writer } from '../../store/index.js';
import { invalid } from '../arguments.js';
import type { BucketContext } from '../bucket-context.js';
import type { WriteOptions } from '../options.js';
import { Kept } from './call.js';

/** What a collection's calls are built on in place of the store's own. */
export interface Isolation {
  reader: Reader;
  writer: Writer;
}

function refuse(): never {
  throw new UnsupportedOperationError('a snapshot can only be read');
}

const NO_WRITES: Writer = {
  shape: () => undefined,
  write: refuse,
  edit: refuse,
  update: refuse,
  lock: refuse,
  unlock: refuse,
};

/** A user may drop a snapshot, with all its collections and scans, and never close it. */
const abandoned: FinalizationRegistry<() => void> = new FinalizationRegistry((release) =>
  release(),
);

export async function openSnapshot({ store }: BucketContext): Promise<Kept<Isolation>> {
  const snapshot = store.snapshot();
  abandoned.register(snapshot, snapshot.close);
  await store.runtime.pacer.pause();
  return new Kept('snapshot', { reader: snapshot, writer: NO_WRITES }, snapshot.close);
}

export function runTransaction(
  context: BucketContext,
  signal: AbortSignal | undefined,
  work: (transaction: Kept<Isolation>) => Promise<void>,
  options: WriteOptions,
): Promise<void> {
  const controls = context.controls(options);
  if (controls.timeoutMs! > TRANSACTION_MS_MAX)
    throw invalid('timeout', `at most ${TRANSACTION_MS_MAX} ms for a transaction`, options.timeout);
  return context.store.transactions.run(
    (transaction) =>
      work(new Kept('transaction', { reader: transaction, writer: transaction }, endsByItself)),
    controls,
    signal,
  );
}

function endsByItself(): void {}
