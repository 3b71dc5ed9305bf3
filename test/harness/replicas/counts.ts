/** What runs with replicas went through, so that one can tell that the checks had something to see. */
import type { StoredCodebook } from '../../../format/manifest.js';
import { decodePeerMessage, type Position } from '../../../format/replication.js';

export const REPLICA_EVENTS = {
  durableWrites: 'durable writes acknowledged',
  aborts: 'durable writes aborted at their deadline',
  edits: 'calls with expiries, locks, counters and xattrs',
  replicaReads: 'reads of a replica',
  disconnects: 'disconnects',
  partitions: 'silent partitions',
  diskFaults: 'spells of disk errors',
  blackouts: 'power cuts on all copies at once',
  erasures: 'replicas emptied',
  promotions: 'promotions',
  pulls: 'promotions and reopenings that took writes from another copy',
  lonePromotions: 'promotions refused for naming no other copy',
  fenceChecks: 'fenced copies reopened without their replicas',
  rollbackReports: 'reports of writes set aside',
  fencedWrites: 'durable writes tried on a fenced copy',
  snapshots: 'snapshots sent',
  rollbacks: 'snapshots that rolled a vBucket back',
  resyncs: 'snapshots that replaced a vBucket whole',
  codebookClashes: 'codebooks sent to a copy that had another under the same number',
  checkpoints: 'checkpoints',
  compactions: 'segments compacted',
  purges: 'runs that purged tombstones or a dropped collection',
} as const;

export type ReplicaCounts = Record<keyof typeof REPLICA_EVENTS, number>;

/** Gives a function that is to see each message of one connection. `replicaCodebooks` are those at its far end. */
export function messageCounter(
  counts: ReplicaCounts,
  replicaCodebooks: () => readonly StoredCodebook[],
): (bytes: Buffer) => void {
  let sink: Position | undefined;
  let cutTo: number[] = [];
  return (bytes) => {
    const { position, pull, pulled, start, snapshotEnd, codebooks } = decodePeerMessage(bytes);
    for (const { number, dictionary } of (start ?? codebooks)?.codebooks ?? []) {
      const own = replicaCodebooks().find((each) => each.number === number);
      if (own !== undefined && Buffer.compare(own.dictionary, dictionary) !== 0)
        counts.codebookClashes++;
    }
    sink = pull ?? position ?? sink;
    if (pulled) counts.pulls++;
    if (start?.snapshot)
      cutTo = start.snapshot.keptSeqnos.filter((seqno, id) => seqno < sink!.highSeqnos[id]!);
    if (!snapshotEnd) return;
    counts.snapshots++;
    if (cutTo.some((seqno) => seqno > 0)) counts.rollbacks++;
    if (cutTo.includes(0)) counts.resyncs++;
  };
}
