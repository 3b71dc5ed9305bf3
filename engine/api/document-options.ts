/**
 * The option names of the calls on documents. Each call accepts those of all the others, so that one
 * object can serve a read and the write after it. It refuses only those that would make it seem to
 * do something that it does not.
 */
import { CALL_OPTION_NAMES, type OptionsCheck, optionsCheck } from './option-names.js';

/** Those of settledb, and of the SDK's `Collection` and `BinaryCollection`. */
const NAMES: Readonly<Record<string, true>> = {
  ...CALL_OPTION_NAMES,
  cas: true,
  expiry: true,
  preserveExpiry: true,
  transcoder: true,
  durable: true,
  durabilityLevel: true,
  durabilityPersistTo: true,
  durabilityReplicateTo: true,
  waitIfBusy: true,
  throwIfMissing: true,
  withExpiry: true,
  project: true,
  initial: true,
  accessDeleted: true,
  storeSemantics: true,
  upsertDocument: true,
  allowPartial: true,
  readPreference: true,
  idsOnly: true,
  limit: true,
  reverse: true,
  signal: true,
  consistentWith: true,
  batchByteLimit: true,
  batchItemLimit: true,
  concurrency: true,
};

const FOR_A_SPEC: string = 'is for one spec: pass it to the call that builds the spec';
const FOR_COMMIT: string = 'is for the whole batch: pass it to commit';
const FOR_ONE_WRITE: string = 'is for one write: pass it to the call that adds the write';

export const checkDocumentOptions: OptionsCheck = optionsCheck('this call', NAMES);

export const checkSubdocumentOptions: OptionsCheck = optionsCheck('this call', NAMES, {
  xattr: FOR_A_SPEC,
  createPath: FOR_A_SPEC,
  multi: FOR_A_SPEC,
});

/** These writes may create their document, which would then never expire. */
export const checkStructureOptions: OptionsCheck = optionsCheck('this call', NAMES, {
  expiry: "cannot be set by a data structure's write: use touch on its key",
});

export const checkBatchedOptions: OptionsCheck = optionsCheck('a write in a batch', NAMES, {
  durable: FOR_COMMIT,
  durabilityLevel: FOR_COMMIT,
  durabilityPersistTo: FOR_COMMIT,
  durabilityReplicateTo: FOR_COMMIT,
  waitIfBusy: FOR_COMMIT,
  timeout: FOR_COMMIT,
});

export const checkCommitOptions: OptionsCheck = optionsCheck('commit', NAMES, {
  cas: FOR_ONE_WRITE,
  expiry: FOR_ONE_WRITE,
  preserveExpiry: FOR_ONE_WRITE,
  transcoder: FOR_ONE_WRITE,
});
