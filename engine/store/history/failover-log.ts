/** The branches of a vBucket's history, and how two copies' histories relate. */
import { FAILOVER_ENTRIES_MAX } from '../../../format/limits.js';
import type { FailoverLog } from '../../../format/manifest.js';
import type { Runtime } from '../../runtime/runtime.js';

const UUID_BYTES: number = 6;

/** One copy of a vBucket. A replica's log may list branches that it has yet to reach. */
export interface VBucketHistory {
  log: FailoverLog;
  highSeqno: number;
}

export function emptyFailoverLog(): FailoverLog {
  return { uuids: [], seqnos: [], epochs: [], restarts: [], isReplica: false };
}

/**
 * The logs with a new branch of history in every vBucket. Seqnos past `highSeqno` may have been
 * given out before and lost, and a new uuid is what tells their second use from their first.
 */
export function branched(
  runtime: Runtime,
  logs: readonly FailoverLog[],
  epoch: number,
  highSeqno: (vbucket: number) => number,
): FailoverLog[] {
  const random = runtime.randomBytes(logs.length * UUID_BYTES);
  return logs.map((log, vbucket) => {
    const reached = Math.max(0, reachedIndex({ log, highSeqno: highSeqno(vbucket) }));
    const after = (first: number, rest: number[]): number[] =>
      [first, ...rest.slice(reached)].slice(0, FAILOVER_ENTRIES_MAX);
    return {
      uuids: after(random.readUIntLE(vbucket * UUID_BYTES, UUID_BYTES), log.uuids),
      seqnos: after(highSeqno(vbucket), log.seqnos),
      epochs: after(epoch, log.epochs),
      restarts: after(log.epochs[0] === epoch ? log.restarts[0]! + 1 : 0, log.restarts),
      isReplica: log.isReplica,
    };
  });
}

/** Puts each vBucket on the newest branch of its log. */
export function takeUuids(
  vbuckets: readonly { uuid: number }[],
  logs: readonly FailoverLog[],
): void {
  vbuckets.forEach((vbucket, id) => (vbucket.uuid = logs[id]!.uuids[0]!));
}

/** The newest branch whose start the copy has reached, or -1. */
export function reachedIndex({ log, highSeqno }: VBucketHistory): number {
  return log.seqnos.findIndex((start) => start <= highSeqno);
}

/** The last seqno up to which two copies have the same history. 0 if they share no known branch. */
export function commonSeqno(a: VBucketHistory, b: VBucketHistory): number {
  const inA = a.log.uuids.findIndex((uuid) => b.log.uuids.includes(uuid));
  if (inA === -1) return 0;
  const inB = b.log.uuids.indexOf(a.log.uuids[inA]!);
  const endOf = ({ log, highSeqno }: VBucketHistory, index: number): number =>
    Math.min(highSeqno, ...log.seqnos.slice(0, index));
  return Math.min(endOf(a, inA), endOf(b, inB));
}
