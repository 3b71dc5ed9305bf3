/** Tells one copy of a store from another, for cursors that name a commit number. */
import type { Branch } from '../../../format/manifest.js';
import type { Runtime } from '../../runtime/runtime.js';

/** A cursor from before the oldest is refused. Each takes about 15 bytes of the manifest. */
const BRANCHES_MAX: number = 4096;
const ID_BYTES: number = 6;

/** A folder may have been copied while it was closed, so every opening starts one. */
export function withNewBranch(
  runtime: Runtime,
  branches: readonly Branch[],
  lastCommit: number,
): Branch[] {
  const id = runtime.randomBytes(ID_BYTES).readUIntLE(0, ID_BYTES);
  const written = branches.filter(({ afterCommit }) => afterCommit < lastCommit);
  return [...written, { id, afterCommit: lastCommit }].slice(-BRANCHES_MAX);
}

/** Undefined if the commit is older than every branch that is remembered. */
export function branchOf(branches: readonly Branch[], commit: number): Branch | undefined {
  return branches.findLast(({ afterCommit }) => afterCommit < commit);
}
