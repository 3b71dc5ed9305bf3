/** The calls that go through many documents. */
import { DocumentNotFoundError } from '../../../format/errors.js';
import type { DocumentWalk } from '../../scan/document-walk.js';
import { DurabilityLevel, type Reader, Transaction } from '../../store/index.js';
import { Deferral } from '../deferral.js';
import type { DocumentAccess } from '../document-access.js';
import type { WriteOptions } from '../options.js';
import type { GetResult } from '../results.js';
import { PrefixScan, selectionOf } from '../scan-types.js';
import type { Decoder } from '../values.js';
import { readResultOf } from './documents.js';
import { walkOf } from './scan-iterator.js';

/** So that reads which wait for the disk overlap. */
const READS_IN_FLIGHT: number = 64;
const REMOVALS_IN_FLIGHT: number = 1000;

/** With a deferral, it gives only as many results as fill that. */
export function getMany(
  access: DocumentAccess,
  keys: readonly string[],
  withExpiry: boolean,
  decoder: Decoder,
): Promise<(GetResult | undefined)[]> {
  const deferral = decoder instanceof Deferral ? decoder : undefined;
  const step = deferral === undefined ? READS_IN_FLIGHT : 1;
  return access.atOneInstant(async (reader) => {
    reader.resolve(access.collection);
    const results: (GetResult | undefined)[] = [];
    const read = async (key: string): Promise<GetResult | undefined> =>
      reader.get(
        access.collection,
        key,
        (record, cas) => record && readResultOf(record, cas, decoder, withExpiry),
      );
    for (let at = 0; at < keys.length && deferral?.isFull !== true; at += step)
      results.push(...(await allOrFirstFailure(Array.from(keys.slice(at, at + step), read))));
    return results;
  });
}

export function count(access: DocumentAccess, prefix: string): Promise<number> | number {
  const { view, tallies } = access.context.store;
  if (prefix === '' && access.reader === view && !view.mayHoldExpired()) {
    view.checkOpen();
    const { id } = view.resolve(access.collection);
    view.checkNoRecommitIn((collection) => collection.id === id);
    return tallies.of(id).documents;
  }
  return access.atOneInstant((reader) => walkOfKeys(access, reader, prefix).count());
}

/** It goes through the keys once, in order, so one that is written behind it stays. */
export async function removeAll(
  access: DocumentAccess,
  signal: AbortSignal | undefined,
  prefix: string,
  onRemoved: (count: number) => void,
  options: WriteOptions,
): Promise<void> {
  const { context, writer } = access;
  const controls = context.controls({ ...options, waitIfBusy: options.waitIfBusy ?? true });
  const remove = (key: string): Promise<number> =>
    writer
      .write(access.mutation(key, 'present', undefined, {}), controls, () => 1)
      .catch(unlessMissing);

  const walk = walkOfKeys(access, access.reader, prefix);
  for (let hasEnded = false; !hasEnded;) {
    const keys: string[] = [];
    while (!hasEnded && keys.length < REMOVALS_IN_FLIGHT) {
      const step = walk.advance();
      if (step === true) keys.push(walk.key);
      else if (step === false) hasEnded = true;
      else await context.store.finishBeforeClose(step);
    }
    try {
      signal?.throwIfAborted();
      const removed = await allOrFirstFailure(keys.map(async (key) => remove(key)));
      onRemoved(removed.reduce((sum, one) => sum + one, 0));
    } catch (error) {
      // The transaction's function could catch this, and commit the removals so far.
      if (writer instanceof Transaction) writer.abort(error);
      throw error;
    }
  }
  // A document may be missing through an earlier removal that a power cut could still undo.
  if (
    controls.level >= DurabilityLevel.MajorityAndPersistOnMaster &&
    writer === context.store.writer
  )
    await context.store.finishBeforeClose(context.store.persisted());
}

function walkOfKeys(access: DocumentAccess, reader: Reader, prefix: string): DocumentWalk {
  const { range } = selectionOf(new PrefixScan(prefix), () => 0);
  return walkOf(access, reader, { range, reverse: false, idsOnly: true });
}

function unlessMissing(error: Error): number {
  if (error instanceof DocumentNotFoundError) return 0;
  throw error;
}

/** Unlike `Promise.all`, it leaves no call under way. */
async function allOrFirstFailure<Value>(calls: Promise<Value>[]): Promise<Value[]> {
  await Promise.allSettled(calls);
  return Promise.all(calls);
}
