/** The calls on whole documents. */
import { DocumentNotFoundError } from '../../../format/errors.js';
import type { Xattrs } from '../../../format/value.js';
import {
  type DocumentView,
  DurabilityLevel,
  type EncodedValue,
  keep,
  type Later,
  type Mutation,
  notFound,
  type StoredRecord,
  type Target,
} from '../../store/index.js';
import { ReadResult } from '../aliased-results.js';
import { type CasInput, checkBoolean, invalid } from '../arguments.js';
import type { BucketContext } from '../bucket-context.js';
import type { DocumentAccess } from '../document-access.js';
import { failLater } from '../failures.js';
import type {
  GetAndLockOptions,
  RemoveOptions,
  TouchOptions,
  UnlockOptions,
  UpsertOptions,
  WriteOptions,
} from '../options.js';
import type { ExistsResult, GetResult, MutationResult } from '../results.js';
import { type Decoder, decodeRecord } from '../values.js';

export function get(
  { reader, collection }: DocumentAccess,
  key: string,
  withExpiry: boolean,
  decoder: Decoder,
): Later<GetResult | undefined> {
  return reader.get(
    collection,
    key,
    (record, cas) => record && readResultOf(record, cas, decoder, withExpiry),
  );
}

export function exists({ reader, collection }: DocumentAccess, key: string): Later<ExistsResult> {
  return reader.head(collection, key, (found) =>
    found === undefined
      ? { exists: false, cas: undefined }
      : { exists: true, cas: reader.casOf(found) },
  );
}

/** An undefined `value` is a removal. */
export function write(
  access: DocumentAccess,
  key: string,
  requires: Target['requires'],
  value: EncodedValue | undefined,
  options: UpsertOptions,
): Promise<MutationResult> {
  const { context, writer } = access;
  const mutation = access.mutation(key, requires, value, options);
  return writer.write(mutation, context.controls(options), context.mutationResult, failLater);
}

export function removeIfPresent(
  access: DocumentAccess,
  key: string,
  options: RemoveOptions,
): Promise<MutationResult | undefined> {
  const { context } = access;
  const removal = write(access, key, 'present', undefined, options).catch(async (error) => {
    if (!(error instanceof DocumentNotFoundError)) throw error;
    // The document may be missing through an earlier removal that a power cut could still undo.
    const isDurable = context.controls(options).level >= DurabilityLevel.MajorityAndPersistOnMaster;
    if (isDurable && !access.isIsolated) await context.store.persisted();
    return undefined;
  });
  return context.store.finishBeforeClose(removal);
}

/** Writes a document exactly as given. `expiry` is in Unix seconds. */
export function restore(
  access: DocumentAccess,
  key: string,
  value: EncodedValue,
  xattrs: Xattrs,
  expiry: number,
): Promise<MutationResult> {
  const { context } = access;
  const mutation = { ...access.target(key, 'either', undefined), value, expiry, xattrs };
  const controls = context.controls({ waitIfBusy: true });
  return context.store.writer.write(mutation, controls, context.mutationResult);
}

/** No value of theirs is the caller's to change. */
export async function batch(
  context: BucketContext,
  mutations: readonly Mutation[],
  options: WriteOptions,
): Promise<MutationResult[]> {
  context.store.checkOpen();
  const controls = context.controls(options);
  if (mutations.length === 0) return [];
  return (await context.store.writer.batch(mutations, controls)).map(context.mutationResult);
}

export function touch(
  access: DocumentAccess,
  key: string,
  expiry: number | Date,
  options: TouchOptions,
): Promise<MutationResult> {
  return setExpiry(access, key, expiry, options, () => undefined);
}

export async function getAndTouch(
  access: DocumentAccess,
  key: string,
  expiry: number | Date,
  options: TouchOptions,
): Promise<DocumentView> {
  let document!: DocumentView;
  const see = (current: DocumentView): void => void (document = keep(current));
  const { cas, rev, seqno } = await setExpiry(access, key, expiry, options, see);
  return { ...document, cas, rev, seqno };
}

function setExpiry(
  access: DocumentAccess,
  key: string,
  expiry: number | Date,
  options: TouchOptions,
  see: (document: DocumentView) => void,
): Promise<MutationResult> {
  if (expiry === undefined) throw invalid('expiry', 'a Date or seconds from now', expiry);
  const requested = access.expiryOf(expiry);
  return access.edit(key, 'either', options, (current, stamp) => {
    if (current === undefined) throw notFound(key);
    see(current);
    const isUnchanged = stamp.expiryFor(requested) === current.expiry;
    return isUnchanged ? undefined : { value: current, expiry: requested };
  });
}

export async function lock(
  access: DocumentAccess,
  key: string,
  seconds: number,
  options: GetAndLockOptions,
): Promise<DocumentView> {
  if (typeof seconds !== 'number' || !(seconds >= 0)) {
    throw invalid('the lock time', 'a number of seconds', seconds);
  }
  const { context } = access;
  const target = access.target(key, 'either', undefined);
  return access.writer.lock(target, context.controls(options), seconds, context.locks);
}

export async function unlock(
  access: DocumentAccess,
  key: string,
  cas: CasInput,
  options: UnlockOptions,
): Promise<void> {
  const target = access.target(key, 'either', cas);
  if (target.cas === undefined) throw invalid('cas', 'the cas that getAndLock gave', cas);
  await access.writer.unlock(target, access.context.controls(options));
}

export async function update(
  access: DocumentAccess,
  key: string,
  requires: Target['requires'],
  change: (current: DocumentView | undefined) => Promise<EncodedValue>,
  options: UpsertOptions,
): Promise<MutationResult> {
  const { context } = access;
  access.reader.checkOpen();
  const expiry = access.expiryOf(options.expiry);
  const preserveExpiry = checkBoolean(
    'preserveExpiry',
    options.preserveExpiry,
    options.expiry === undefined,
  );
  const target = access.target(key, requires, options.cas);
  const controls = context.controls({ ...options, waitIfBusy: options.waitIfBusy ?? true });
  const revision = await access.writer.update(target, controls, async (current) => ({
    value: await change(current),
    expiry,
    preserveExpiry,
  }));
  return context.mutationResult(revision);
}

/** What `get` gives. */
export function readResultOf(
  record: StoredRecord,
  cas: string,
  decoder: Decoder,
  withExpiry: boolean,
): GetResult {
  const result = new ReadResult(undefined, cas, record);
  if (withExpiry) result.expiryTime = record.expiry;
  // Last, since a transcoder may read another document into the same record.
  result.content = decodeRecord(record, decoder);
  return result;
}
