/**
 * Keeps an SDK's transaction whole through a failover. Its steps are writes to different shards, and
 * each shard loses its own last writes that were not durable. The Node SDK names no level for them
 * unless `run` is given one, so in a cluster the server supplies it.
 */
import { Datatype } from '../../format/record.js';
import type { UpsertOptions } from '../api/options.js';
import { DurabilityLevel } from '../store/index.js';
import type { MutationPlan } from '../subdoc/mutation-plan.js';
import { editsStaging, stagingAttempt } from '../subdoc/staging.js';
import { isRecordKey } from './protocol/transaction-requests.js';
import type { Addressee } from './session.js';

/** It also holds when every node loses power. */
const STEP_LEVEL: DurabilityLevel = DurabilityLevel.PersistToMajority;

/** For a mutateIn, which is a step if it changes a transaction record or what is staged on a document. */
export function raiseIfStep(
  addressee: Addressee,
  plan: MutationPlan,
  options: UpsertOptions,
): void {
  if (lacksLevel(addressee, options) && (isRecordKey(addressee.key) || editsStaging(plan)))
    options.durabilityLevel = STEP_LEVEL;
}

/** For an insert or a removal. A transaction commits some changes with these, and only the document shows that. */
export async function raiseIfStaged(addressee: Addressee, options: UpsertOptions): Promise<void> {
  // The write itself reports whatever keeps the document from being read, if that stops it.
  if (lacksLevel(addressee, options) && (await isStaged(addressee).catch(() => true)))
    options.durabilityLevel = STEP_LEVEL;
}

function lacksLevel({ copy }: Addressee, { durabilityLevel }: UpsertOptions): boolean {
  return copy.failsOver && !durabilityLevel;
}

async function isStaged({ copy, access: { collection }, key }: Addressee): Promise<boolean> {
  const { view } = copy.store;
  const bytes = Buffer.from(key);
  // The record may be reused after this tick. Asking for a document could search for its tombstone.
  const current = view.current(view.resolve(collection).id, bytes, 0, bytes.length);
  if (!hasXattrs(current instanceof Promise ? await current : current)) return false;
  return view.document(
    collection,
    key,
    true,
    (document) => document !== undefined && stagingAttempt(document.xattrs) !== undefined,
  );
}

function hasXattrs(record: { datatype: number } | undefined): boolean {
  return record !== undefined && (record.datatype & Datatype.Xattr) !== 0;
}
