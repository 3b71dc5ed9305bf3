/** lookupIn and mutateIn. Paths and values go to the store as the text that the client sent. */
import { CouchbaseError } from '../../../format/errors.js';
import { BODY_BYTES_MAX } from '../../../format/limits.js';
import { type DocumentView, notFound } from '../../store/index.js';
import { type Lookup, lookUpAll, type LookupOutcome, planLookups } from '../../subdoc/lookup.js';
import { type Counts, mutate } from '../../subdoc/mutation.js';
import { planMutation, type Requirement } from '../../subdoc/mutation-plan.js';
import type { Reply, Request } from '../protocol/frame.js';
import { lookupSpecsIn, mutationSpecsIn } from '../protocol/specs.js';
import { pathStatusOf, Refusal, Status } from '../protocol/status.js';
import { writeOptionsOf } from '../protocol/write-options.js';
import type { Session } from '../session.js';
import { fromReplica } from './copies.js';

// A request's document flags.
const ACCESS_DELETED: number = 0x04;
const FROM_REPLICA: number = 0x20;
const REQUIREMENTS: readonly Requirement[] = ['present', 'either', 'absent'];

const NO_VALUE: Buffer = Buffer.alloc(0);

/** The extras are the document flags u8, if any is set. */
export async function lookupIn(request: Request, session: Session): Promise<Buffer> {
  const flags = request.extras[0] ?? 0;
  if (flags !== 0 && flags !== ACCESS_DELETED && flags !== FROM_REPLICA) throw unsupported(flags);
  const lookups = planLookups(lookupSpecsIn(request.value));
  const addressee = session.addressee(request, flags === FROM_REPLICA ? 'replica' : 'active');
  const { copy, access, key } = addressee;
  const answer = (document: DocumentView): Buffer =>
    session.reply(request, lookupReply(document, lookups, copy.store.nowSeconds()));
  if (flags === FROM_REPLICA) return fromReplica(request, addressee, answer);
  return access.view(key, { accessDeleted: flags === ACCESS_DELETED }, (document) =>
    document === undefined ? session.reply(request, { status: Status.NotFound }) : answer(document),
  );
}

function lookupReply(document: DocumentView, lookups: readonly Lookup[], now: number): Reply {
  const results = lookUpAll(document, lookups, now).map(resultOf);
  // The SDK aborts its process on a value of this size. It also keeps 16 paths from costing 16 bodies.
  if (results.reduce((sum, [, value]) => sum + value.length, 0) >= BODY_BYTES_MAX) {
    throw new Refusal(Status.TooBig, 'the values of one lookup must come to less than 20 MiB');
  }
  const [success, failure] = document.deleted
    ? [Status.SuccessOnTombstone, Status.PathFailedOnTombstone]
    : [Status.Success, Status.PathFailed];
  return {
    status: results.every(([status]) => status === Status.Success) ? success : failure,
    cas: document.cas,
    value: Buffer.concat(results.flatMap(([status, value]) => encodeResult(status, value))),
  };
}

function resultOf(outcome: LookupOutcome): [Status, Buffer] {
  if (outcome instanceof CouchbaseError) return [pathStatusOf(outcome), NO_VALUE];
  if (typeof outcome === 'boolean')
    return [outcome ? Status.Success : Status.PathNotFound, NO_VALUE];
  return [Status.Success, typeof outcome === 'number' ? Buffer.from(`${outcome}`) : outcome];
}

/** Status u16, length u32, value. */
function encodeResult(status: Status, value: Buffer): Buffer[] {
  const head = Buffer.allocUnsafe(6);
  head.writeUInt32BE(value.length, head.writeUInt16BE(status));
  return [head, value];
}

/**
 * The extras are expiry u32 and the document flags u8, each only if set. The reply has the index u8
 * and the result of each counter, or the index and status u16 of the spec that failed.
 */
export async function mutateIn(request: Request, session: Session): Promise<Buffer> {
  const { copy, access, key } = session.addressee(request);
  const { extras } = request;
  const options = writeOptionsOf(request, copy, extras.length >= 4 ? extras.readUInt32BE() : 0);
  const flags = extras.length % 4 === 1 ? extras.at(-1)! : 0;
  const requires = REQUIREMENTS[flags];
  if (requires === undefined) throw unsupported(flags);
  if (requires !== 'present' && options.cas !== undefined) {
    throw new Refusal(Status.Invalid, 'a call that may create its document takes no CAS');
  }
  const plan = planMutation(mutationSpecsIn(request.value), requires);
  const lifetime = {
    expiry: access.expiryOf(options.expiry),
    preserveExpiry: options.preserveExpiry,
  };
  let counts!: Counts;
  try {
    const result = await access.edit(key, requires, options, (current, stamp) => {
      if (current === undefined && plan.removesDocument) throw notFound(key);
      const mutated = mutate(current, plan, stamp);
      counts = mutated.counts;
      return { value: mutated.value, xattrs: mutated.xattrs, ...lifetime };
    });
    const results = [...counts]
      .sort(([a], [b]) => a - b)
      .flatMap(([index, count]) => [
        Buffer.of(index),
        ...encodeResult(Status.Success, Buffer.from(`${count}`)),
      ]);
    return session.mutated(request, result, Buffer.concat(results));
  } catch (error) {
    if (!(error instanceof CouchbaseError) || error.specIndex === undefined) throw error;
    const value = Buffer.of(error.specIndex, 0, 0);
    value.writeUInt16BE(pathStatusOf(error), 1);
    return session.reply(request, { status: Status.PathFailed, value });
  }
}

function unsupported(flags: number): Refusal {
  return new Refusal(
    Status.NotSupported,
    `document flags 0x${flags.toString(16)} are not supported`,
  );
}
