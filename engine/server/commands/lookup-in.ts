/** lookupIn. Values go to the client as the text that is stored. */
import { CouchbaseError } from '../../../format/errors.js';
import { BODY_BYTES_MAX } from '../../../format/limits.js';
import type { DocumentView } from '../../store/index.js';
import { type Lookup, lookUpAll, type LookupOutcome, planLookups } from '../../subdoc/lookup.js';
import { lookupExtrasIn } from '../protocol/document-flags.js';
import type { Reply, Request } from '../protocol/frame.js';
import { encodeSpecResult, lookupSpecsIn } from '../protocol/specs.js';
import { pathStatusOf, Refusal, Status } from '../protocol/status.js';
import type { Session } from '../session.js';
import { fromReplica } from './copies.js';

const NO_VALUE: Buffer = Buffer.alloc(0);

export async function lookupIn(request: Request, session: Session): Promise<Buffer> {
  const extras = lookupExtrasIn(request.extras);
  const lookups = planLookups(lookupSpecsIn(request.value));
  const addressee = session.addressee(request, extras.fromReplica ? 'replica' : 'active');
  const { copy, access, key } = addressee;
  session.attemptRemovals.noteLookup(key);
  const answer = (document: DocumentView): Buffer =>
    session.reply(request, lookupReply(document, lookups, copy.store.nowSeconds()));
  if (extras.fromReplica) return fromReplica(request, addressee, answer);
  return access.view(key, extras, (document) =>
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
    value: Buffer.concat(results.flatMap(([status, value]) => encodeSpecResult(status, value))),
  };
}

function resultOf(outcome: LookupOutcome): [Status, Buffer] {
  if (outcome instanceof CouchbaseError) return [pathStatusOf(outcome), NO_VALUE];
  if (typeof outcome === 'boolean')
    return [outcome ? Status.Success : Status.PathNotFound, NO_VALUE];
  return [Status.Success, typeof outcome === 'number' ? Buffer.from(`${outcome}`) : outcome];
}
