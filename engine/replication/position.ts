/** Where a copy stands, what it may keep of that when it follows another, and which copy is ahead. */
import { isDeepStrictEqual } from 'node:util';
import { type Catalog, type FailoverLog, isWholeFailoverLog } from '../../format/manifest.js';
import { malformed, type Position } from '../../format/replication.js';
import {
  branchOf,
  commonSeqno,
  reachedIndex,
  type Store,
  type VBucketHistory,
} from '../store/index.js';

/** The store must have no write under way. */
export function positionOf({ follower, catalog }: Store): Position {
  const { failoverLogs, segments, membership } = follower.version;
  return {
    logs: failoverLogs,
    highSeqnos: follower.seqnos('published'),
    compactedSeqnos: segments.map(({ compactedSeqno }) => compactedSeqno),
    catalog: catalog.current,
    membership,
  };
}

export function checkPosition(position: Position | undefined, vbuckets: number): Position {
  const isWhole =
    position?.catalog &&
    position.membership &&
    areWholeLogs(position.logs, vbuckets) &&
    position.highSeqnos.length === vbuckets &&
    position.compactedSeqnos.length === vbuckets;
  if (!isWhole) throw malformed('no position, or an incomplete one');
  return position;
}

export function areWholeLogs(logs: readonly FailoverLog[], vbuckets: number): boolean {
  return logs.length === vbuckets && logs.every(isWholeFailoverLog);
}

/** For each vBucket, the seqno up to which a sink at `theirs` has the same records as this store. */
export function keptSeqnos({ follower, vbuckets, catalog }: Store, theirs: Position): number[] {
  if (hasDroppedAny(theirs.catalog, catalog.current)) return vbuckets.map(() => 0);
  return follower.seqnos('written').map((ownSeqno, id) => {
    const highSeqno = theirs.highSeqnos[id]!;
    const own = { log: follower.version.failoverLogs[id]!, highSeqno: ownSeqno };
    const common = commonSeqno(own, { log: theirs.logs[id]!, highSeqno });
    // Cutting a compacted segment would not bring back the revisions that its later records replaced.
    return common < highSeqno && common < theirs.compactedSeqnos[id]! ? 0 : common;
  });
}

/** A drop takes no seqno, so one that only the sink knows of may have cost it records anywhere. */
function hasDroppedAny(theirs: Catalog, own: Catalog): boolean {
  const idsOf = ({ scopes }: Catalog): number[] =>
    scopes.flatMap(({ collections }) => collections.map(({ id }) => id));
  const theirIds = new Set(idsOf(theirs));
  return idsOf(own).some((id) => id < theirs.nextId && !theirIds.has(id));
}

/** Whether this store was the active copy that `theirs` followed, and lacks a record that it had synced then. */
export function hasGoneBack({ follower }: Store, { membership }: Position): boolean {
  const { activeEpoch, activeBranch, activeCommit } = membership;
  const { branches, failoverLogs, membership: own } = follower.version;
  if (own.activeEpoch !== 0 || activeEpoch !== failoverLogs[0]!.epochs[0]) return false;
  const branch = branchOf(branches, activeCommit);
  return activeCommit > follower.lastCommit || (branch !== undefined && branch.id !== activeBranch);
}

/**
 * Whether `longer` has all of the history of `shorter`, and more records of the same active copy.
 * That is so when the active copy has lost the end of its log, and has written nothing since.
 */
export function continues(longer: Position, shorter: Position): boolean {
  const historyOf = ({ logs, highSeqnos }: Position, id: number): VBucketHistory => ({
    log: logs[id]!,
    highSeqno: highSeqnos[id]!,
  });
  const [[epoch, , records], [shorterEpoch, , shorterRecords]] = [rankOf(longer), rankOf(shorter)];
  // A catalog is sent before it is synced, so a replica can be one change ahead, and no more.
  const hasCatalog =
    longer.catalog.uid > shorter.catalog.uid ||
    (longer.catalog.uid === shorter.catalog.uid &&
      isDeepStrictEqual(longer.catalog.scopes, shorter.catalog.scopes));
  return (
    epoch === shorterEpoch &&
    records > shorterRecords &&
    hasCatalog &&
    shorter.highSeqnos.every(
      (seqno, id) => commonSeqno(historyOf(longer, id), historyOf(shorter, id)) === seqno,
    )
  );
}

/** The copy of the highest rank comes first. */
export function byRank<Copy extends { position: Position }>(copies: readonly Copy[]): Copy[] {
  return copies
    .map((copy) => ({ copy, rank: rankOf(copy.position) }))
    .sort((a, b) => compareRanks(b.rank, a.rank))
    .map(({ copy }) => copy);
}

/**
 * Orders copies by the newest branch that all their vBuckets have reached, and then by how much they
 * have. A copy that is still short of a branch's start may lack writes acknowledged before it.
 * The catalog only breaks a tie, since a copy is sent the latest one ahead of the records it lacks.
 */
export type Rank = [epoch: number, restarts: number, records: number, catalogUid: number];

export function rankOf({ logs, highSeqnos, catalog }: Position): Rank {
  const records = highSeqnos.reduce((sum, seqno) => sum + seqno, 0);
  const ranks = logs.map((log, id): Rank => {
    const index = reachedIndex({ log, highSeqno: highSeqnos[id]! });
    return [log.epochs[index] ?? 0, log.restarts[index] ?? 0, records, catalog.uid];
  });
  return ranks.sort(compareRanks)[0]!;
}

export function compareRanks(a: Rank, b: Rank): number {
  return a[0] - b[0] || a[1] - b[1] || a[2] - b[2] || a[3] - b[3];
}
