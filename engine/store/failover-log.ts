import { FAILOVER_ENTRIES_MAX } from '../../format/limits.js';
import type { FailoverLog } from '../../format/manifest.js';
import type { Runtime } from './runtime.js';

const UUID_BYTES: number = 6;

/**
 * Starts a new branch of history in every vBucket. Seqnos past `highSeqno` may have been given out
 * before and lost, and a new uuid is what tells their second use from their first.
 */
export function branchHistory(
  runtime: Runtime,
  logs: readonly FailoverLog[],
  highSeqno: (vbucket: number) => number,
): void {
  const random = runtime.randomBytes(logs.length * UUID_BYTES);
  logs.forEach((log, vbucket) => {
    const uuid = random.readUIntLE(vbucket * UUID_BYTES, UUID_BYTES);
    log.uuids = [uuid, ...log.uuids].slice(0, FAILOVER_ENTRIES_MAX);
    log.seqnos = [highSeqno(vbucket), ...log.seqnos].slice(0, FAILOVER_ENTRIES_MAX);
  });
}
