/** mutateIn. Paths and values go to the store as the text that the client sent. */
import { CouchbaseError } from '../../../format/errors.js';
import { BODY_BYTES_MAX } from '../../../format/limits.js';
import { NO_XATTRS, STAGING_XATTR } from '../../../format/value.js';
import { type Change, type DocumentView, NO_BODY, notFound } from '../../store/index.js';
import { type Counts, mutate, type Mutated } from '../../subdoc/mutation.js';
import { type MutationPlan, planMutation } from '../../subdoc/mutation-plan.js';
import { editsStaging, stagingAttempt } from '../../subdoc/staging.js';
import { type MutationExtras, mutationExtrasIn } from '../protocol/document-flags.js';
import type { Request } from '../protocol/frame.js';
import { encodeSpecResult, mutationSpecsIn } from '../protocol/specs.js';
import { pathStatusOf, Refusal, Status } from '../protocol/status.js';
import { writeOptionsOf } from '../protocol/write-options.js';
import type { Session } from '../session.js';
import { raiseIfStep } from '../step-durability.js';

/** What a transaction's lookup takes beside the body and the staged change. */
const LOOKUP_OVERHEAD_BYTES: number = 4096;

type Revision = Parameters<typeof mutate>[0];

const NEW_TOMBSTONE: Revision = {
  body: NO_BODY,
  isJson: false,
  xattrs: NO_XATTRS,
  flags: 0,
  deleted: true,
};

/** The reply has the index u8 and the result of each counter, or the index and status u16 of the spec that failed. */
export async function mutateIn(request: Request, session: Session): Promise<Buffer> {
  const addressee = session.addressee(request);
  const { copy, access, key } = addressee;
  const extras = mutationExtrasIn(request.extras);
  const { requires, accessDeleted } = extras;
  const options = writeOptionsOf(request, copy, extras.expiry);
  if (requires !== 'present' && options.cas !== undefined) {
    throw new Refusal(Status.Invalid, 'a call that may create its document takes no CAS');
  }
  const specs = mutationSpecsIn(request.value);
  const plan = planMutation(specs, requires);
  const expiry = access.expiryOf(options.expiry);
  const target = { ...access.target(key, requires, options.cas), accessDeleted };
  raiseIfStep(key, plan, options);
  const controls = access.context.controls(options);

  let counts!: Counts;
  let status = Status.Success;
  const write = (): ReturnType<typeof access.writer.edit> =>
    access.writer.edit(target, controls, (found, stamp): Change => {
      const current = found ?? (extras.createsAsDeleted ? NEW_TOMBSTONE : undefined);
      if (plan.removesDocument && current?.deleted !== false) throw notFound(key);
      const staysDeleted = leavesTombstone(current, extras, plan);
      const mutated = mutate(current, plan, stamp);
      const { value, xattrs } = mutated;
      counts = mutated.counts;
      status = staysDeleted ? Status.SuccessOnTombstone : Status.Success;
      const isStep = isTransactionStep(found, plan, mutated);
      if (isStep) checkStaysReadable(mutated);
      if (staysDeleted || value === undefined) return { value: undefined, xattrs, expiry: 0 };
      // The SDK sends no expiry with its steps, and flags of 0 with a staged body. Taken at its word,
      // it would change how a document reads and when it ends, even if it then rolled back.
      const keepsFlags = extras.userFlags === undefined || (isStep && !plan.changesBody);
      return {
        value: keepsFlags ? value : { ...value, flags: extras.userFlags! },
        xattrs,
        expiry,
        preserveExpiry: options.preserveExpiry === true || (isStep && expiry === 0),
      };
    });

  // Any other request must reach the store in this tick, to keep its place among the writes to its key.
  const checking = session.attemptRemovals.check(session.service.backend, addressee, specs);
  if (checking !== undefined) await checking;
  try {
    const revision = await copy.stagedValues.guard(addressee, specs, write);
    const result = access.context.mutationResult(revision);
    return session.mutated(request, result, encodeCounts(counts), status);
  } catch (error) {
    if (!(error instanceof CouchbaseError) || error.specIndex === undefined) throw error;
    const value = Buffer.of(error.specIndex, 0, 0);
    value.writeUInt16BE(pathStatusOf(error), 1);
    // On a tombstone too. The SDK takes `PathFailedOnTombstone` from a mutation for a success.
    return session.reply(request, { status: Status.PathFailed, value });
  }
}

/** Throws if the call cannot be made on what it has found. */
function leavesTombstone(
  current: Revision,
  { revives }: MutationExtras,
  { changesBody }: MutationPlan,
): boolean {
  const isTombstone = current?.deleted === true;
  if (revives && !isTombstone) {
    throw new Refusal(Status.NotDeleted, 'only a deleted document can be revived');
  }
  if (revives || !isTombstone) return false;
  if (!changesBody) return true;
  throw new Refusal(Status.TombstoneHasNoBody, 'a deleted document can have only xattrs');
}

/** Whether an SDK's transaction is staging, committing or rolling back its change of the document. */
function isTransactionStep(
  found: DocumentView | undefined,
  plan: MutationPlan,
  { xattrs }: Mutated,
): boolean {
  return (
    editsStaging(plan) &&
    [found?.xattrs ?? NO_XATTRS, xattrs].some((each) => stagingAttempt(each) !== undefined)
  );
}

/** Transactions and their clean-up read both bodies in one lookup, so they could never get past a larger document. */
function checkStaysReadable({ value, xattrs }: Mutated): void {
  const staged = xattrs.get(STAGING_XATTR);
  if (staged === undefined) return;
  if ((value?.body.length ?? 0) + staged.length + LOOKUP_OVERHEAD_BYTES < BODY_BYTES_MAX) return;
  throw new Refusal(
    Status.TooBig,
    'a body and the one that a transaction stages for it must come to less than 20 MiB',
  );
}

function encodeCounts(counts: Counts): Buffer {
  const results = [...counts]
    .sort(([a], [b]) => a - b)
    .flatMap(([index, count]) => [
      Buffer.of(index),
      ...encodeSpecResult(Status.Success, Buffer.from(`${count}`)),
    ]);
  return Buffer.concat(results);
}
