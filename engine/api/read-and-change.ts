/** The calls that both read a whole document and change it or its lock. */
import { type DocumentView, keep, notFound, type StoredRecord } from '../store/index.js';
import { ReadResult } from './aliased-results.js';
import { type CasInput, checkBoolean, invalid } from './arguments.js';
import type { DocumentAccess } from './document-access.js';
import type {
  GetAndLockOptions,
  GetAndTouchOptions,
  TouchOptions,
  UnlockOptions,
  UpdateOptions,
} from './options.js';
import type { GetResult, MutationResult, UpdateResult } from './results.js';
import type { Transcoder } from './transcoders.js';
import { checkTranscoder, decodeBody, decodeRecord, encodeEdited, encodeValue } from './values.js';

export async function touch(
  access: DocumentAccess,
  key: string,
  expiry: number | Date,
  options: TouchOptions,
  see?: (document: DocumentView) => void,
): Promise<MutationResult> {
  if (expiry === undefined) throw invalid('expiry', 'a Date or seconds from now', expiry);
  const requested = access.expiryOf(expiry);
  return access.edit(key, 'either', options, (current, stamp) => {
    if (current === undefined) throw notFound(key);
    see?.(current);
    const isUnchanged = stamp.expiryFor(requested) === current.expiry;
    return isUnchanged ? undefined : { value: current, expiry: requested };
  });
}

export async function getAndTouch(
  access: DocumentAccess,
  key: string,
  expiry: number | Date,
  options: GetAndTouchOptions,
): Promise<GetResult> {
  const transcoder = checkTranscoder(options.transcoder, 'decode');
  let document!: DocumentView;
  const see = (current: DocumentView): void => void (document = keep(current));
  const { cas, rev, seqno } = await touch(access, key, expiry, options, see);
  return resultOf({ ...document, cas, rev, seqno }, transcoder);
}

export async function getAndLock(
  access: DocumentAccess,
  key: string,
  seconds: number,
  options: GetAndLockOptions,
): Promise<GetResult> {
  if (typeof seconds !== 'number' || !(seconds >= 0)) {
    throw invalid('the lock time', 'a number of seconds', seconds);
  }
  const { context } = access;
  const transcoder = checkTranscoder(options.transcoder, 'decode');
  const target = access.target(key, 'either', undefined);
  const document = await access.writer.lock(target, context.controls(options), seconds);
  try {
    return resultOf(document, transcoder);
  } catch (error) {
    // The caller never learns the lock's CAS. If this fails too, the lock lapses.
    await unlock(access, key, document.cas, {}).catch(() => undefined);
    throw error;
  }
}

export async function unlock(
  access: DocumentAccess,
  key: string,
  cas: CasInput,
  options: UnlockOptions,
): Promise<void> {
  const { context } = access;
  const target = access.target(key, 'either', cas);
  if (target.cas === undefined) throw invalid('cas', 'the cas that getAndLock gave', cas);
  await access.writer.unlock(target, context.controls(options));
}

export async function update<Content>(
  access: DocumentAccess,
  key: string,
  change: (content: Content) => Content | Promise<Content>,
  options: UpdateOptions<Content>,
): Promise<UpdateResult<Content>> {
  if (typeof change !== 'function') throw invalid('the update', 'a function', change);
  const { context } = access;
  access.reader.checkOpen();
  const transcoder = checkTranscoder(options.transcoder, 'decode');
  checkTranscoder(transcoder, 'encode');
  const waitIfBusy = options.waitIfBusy ?? true;
  const expiry = access.expiryOf(options.expiry);
  const preserveExpiry = checkBoolean(
    'preserveExpiry',
    options.preserveExpiry,
    options.expiry === undefined,
  );
  // Encoded now and decoded when needed, so that `change` gets a copy that it may alter.
  const encoded =
    options.initial === undefined ? undefined : encodeValue(options.initial, transcoder);
  const initial = encoded && { body: Buffer.from(encoded.body), flags: encoded.flags };

  let content!: Content;
  const target = access.target(key, initial === undefined ? 'present' : 'either', options.cas);
  const controls = context.controls({ ...options, waitIfBusy });
  const revision = await access.writer.update(target, controls, async (current) => {
    const { body, flags } = current ?? initial!;
    content = await change(decodeBody(body, flags, transcoder) as Content);
    return { value: encodeEdited(content, transcoder, current), expiry, preserveExpiry };
  });
  return { ...context.mutationResult(revision), content };
}

/** What `get` gives. */
export function readResultOf(
  record: StoredRecord,
  cas: string,
  transcoder: Transcoder | undefined,
  withExpiry: boolean,
): GetResult {
  const result = new ReadResult(undefined, cas, record);
  if (withExpiry) result.expiryTime = record.expiry;
  // Last, since a transcoder may read another document into the same record.
  result.content = decodeRecord(record, transcoder);
  return result;
}

export function resultOf(document: DocumentView, transcoder: Transcoder | undefined): GetResult {
  const { body, flags, cas } = document;
  return new ReadResult(decodeBody(body, flags, transcoder), cas, document);
}
