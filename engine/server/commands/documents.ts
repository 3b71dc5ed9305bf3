/** The calls on whole documents. Each is the embedded call, on bytes that the client has encoded. */
import { Datatype } from '../../../format/record.js';
import { changeCounter } from '../../api/calls/counters.js';
import type { GetResult } from '../../api/results.js';
import type { Transcoder } from '../../api/transcoders.js';
import { encodeValue } from '../../api/values.js';
import { type Reply, type Request, uint32, writeUint64 } from '../protocol/frame.js';
import { Status } from '../protocol/status.js';
import { expiryOf, writeOptionsOf } from '../protocol/write-options.js';
import type { Answer, Handler, Session } from '../session.js';
import { insertOrRemove } from '../step-durability.js';

/** In place of a counter's expiry: do not create it. */
const NO_INITIAL: number = 0xffff_ffff;
/** A miss is common, and building an error for it would cost more than the lookup. */
const MISS: Reply = { status: Status.NotFound };

const AS_SENT: Transcoder = {
  encode: (value) => value as [Buffer, number],
  decode: (bytes) => bytes,
};

export function documentReply(value: Buffer, flags: number, datatype: number, cas: string): Reply {
  return { cas, extras: uint32(flags), value, isJson: (datatype & Datatype.Json) !== 0 };
}

function resultReply({ content, flags, datatype, cas }: GetResult<Buffer>): Reply {
  return documentReply(content, flags, datatype, cas);
}

/** Copies the body straight from the cache into the reply, as a rule without a promise. */
export function get(request: Request, session: Session): Answer {
  const { access, key } = session.addressee(request);
  const { store } = access.context;
  return store.view.get(access.collection, key, (record, cas) =>
    session.reply(
      request,
      record ? documentReply(record.body, record.flags, record.datatype, cas) : MISS,
    ),
  );
}

/**
 * The extras are deleted u32, flags u32, expiry u32, rev u64 and, if asked for, the datatype. The
 * flags are left at 0: they are stored with the value, which `exists` must not have to read.
 */
export function exists(request: Request, session: Session): Answer {
  const { access, key } = session.addressee(request);
  const { store } = access.context;
  return store.view.head(access.collection, key, (found) => {
    if (found === undefined) return session.reply(request, MISS);
    const extras = Buffer.alloc(request.extras[0] === 2 ? 21 : 20);
    const end = writeUint64(extras, found.rev, extras.writeUInt32BE(found.expiry, 8));
    extras.fill(found.datatype & ~Datatype.Snappy, end);
    const cas = store.view.casOf(found);
    return session.reply(request, { cas, extras });
  });
}

/** The extras are flags u32 and expiry u32. */
export function storing(method: 'upsert' | 'insert' | 'replace'): Handler {
  return (request, session) => {
    const addressee = session.addressee(request);
    const { copy, collection, key } = addressee;
    const { bytes, extrasAt } = request;
    const options = writeOptionsOf(request, copy, bytes.readUInt32BE(extrasAt + 4));
    options.transcoder = AS_SENT;
    const value = [request.value, bytes.readUInt32BE(extrasAt)];
    const written =
      method === 'insert'
        ? insertOrRemove(addressee, encodeValue(value, AS_SENT), options)
        : collection[method](key, value, options);
    return written.then((result) => session.mutated(request, result));
  };
}

export async function remove(request: Request, session: Session): Promise<Buffer> {
  const addressee = session.addressee(request);
  const options = writeOptionsOf(request, addressee.copy);
  return session.mutated(request, await insertOrRemove(addressee, undefined, options));
}

/** The extras are delta u64, initial u64 and expiry u32. */
export function counting(direction: 'increment' | 'decrement'): Handler {
  return async (request, session) => {
    const { copy, access, key } = session.addressee(request);
    const { extras } = request;
    const expiry = extras.readUInt32BE(16);
    const options =
      expiry === NO_INITIAL
        ? writeOptionsOf(request, copy)
        : { ...writeOptionsOf(request, copy, expiry), initial: extras.readBigUInt64BE(8) };
    const change = { direction, delta: extras.readBigUInt64BE(0), syntax: 'couchbase' as const };
    const { result, count } = await changeCounter(access, key, change, options);
    const value = Buffer.allocUnsafe(8);
    value.writeBigUInt64BE(count);
    return session.mutated(request, result, value);
  };
}

export function joining(method: 'append' | 'prepend'): Handler {
  return async (request, session) => {
    const { copy, collection, key } = session.addressee(request);
    const result = await collection
      .binary()
      [method](key, request.value, writeOptionsOf(request, copy));
    return session.mutated(request, result);
  };
}

export async function touch(request: Request, session: Session): Promise<Buffer> {
  const { copy, collection, key } = session.addressee(request);
  const expiry = expiryOf(request.extras.readUInt32BE());
  const { cas } = await collection.touch(key, expiry, writeOptionsOf(request, copy));
  return session.reply(request, { cas });
}

export async function getAndTouch(request: Request, session: Session): Promise<Buffer> {
  const { copy, collection, key } = session.addressee(request);
  const expiry = expiryOf(request.extras.readUInt32BE());
  const options = { ...writeOptionsOf(request, copy), transcoder: AS_SENT };
  return session.reply(request, resultReply(await collection.getAndTouch(key, expiry, options)));
}

export async function getAndLock(request: Request, session: Session): Promise<Buffer> {
  const { copy, collection, key } = session.addressee(request);
  const seconds = request.extras.readUInt32BE();
  const options = { ...writeOptionsOf(request, copy), transcoder: AS_SENT };
  return session.reply(request, resultReply(await collection.getAndLock(key, seconds, options)));
}

export async function unlock(request: Request, session: Session): Promise<Buffer> {
  const { copy, collection, key } = session.addressee(request);
  await collection.unlock(key, request.cas ?? '0', writeOptionsOf(request, copy));
  return session.reply(request);
}
