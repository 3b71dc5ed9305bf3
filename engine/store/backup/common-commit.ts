import type { Manifest } from '../../../format/manifest.js';

/**
 * The commit number up to which two manifests describe one history: the end of the newest branch that
 * both have, in whichever left it first. It is 0 if they have none in common.
 */
export function commonCommit(a: Manifest, b: Manifest): number {
  const endsInB = branchEnds(b);
  const shared = [...branchEnds(a)].findLast(([id]) => endsInB.has(id));
  return shared === undefined ? 0 : Math.min(shared[1], endsInB.get(shared[0])!);
}

function branchEnds({ branches, durableCommit }: Manifest): Map<number, number> {
  return new Map(
    branches.map(({ id }, at) => [id, branches[at + 1]?.afterCommit ?? durableCommit]),
  );
}
