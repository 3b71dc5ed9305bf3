/**
 * Makes each step of an SDK's transaction durable. The client goes on after a failover or a restart,
 * so a step that had been lost would leave the transaction half done. The Node SDK names no level for
 * its steps unless `run` is given one.
 */
import type { Xattrs } from '../../format/value.js';
import type { UpsertOptions } from '../api/options.js';
import type { MutationResult } from '../api/results.js';
import { DurabilityLevel, type EncodedValue } from '../store/index.js';
import type { MutationPlan } from '../subdoc/mutation-plan.js';
import { editsStaging, stagingAttempt } from '../subdoc/staging.js';
import { isRecordKey } from './protocol/transaction-requests.js';
import type { Addressee } from './session.js';

/** It also holds when every node loses power. */
const STEP_LEVEL: DurabilityLevel = DurabilityLevel.PersistToMajority;

/** For a mutateIn, which is a step if it changes a transaction record or what is staged on a document. */
export function raiseIfStep(key: string, plan: MutationPlan, options: UpsertOptions): void {
  if (isRecordKey(key) || editsStaging(plan)) options.durabilityLevel = STEP_LEVEL;
}

/** With no value it is a removal. A transaction commits some changes with these, and only the document shows that. */
export function insertOrRemove(
  { access, key }: Addressee,
  value: EncodedValue | undefined,
  options: UpsertOptions,
): Promise<MutationResult> {
  const { context, writer } = access;
  const mutation = access.mutation(key, value === undefined ? 'present' : 'absent', value, options);
  const controls = { ...context.controls(options), levelOver };
  return writer.write(mutation, controls, context.mutationResult);
}

function levelOver(xattrs: Xattrs): DurabilityLevel {
  return stagingAttempt(xattrs) === undefined ? DurabilityLevel.None : STEP_LEVEL;
}
