/**
 * Named places at which a test can hold the work up, make it fail, or look at what it is doing. With
 * no handler set, a failpoint does nothing.
 */
export const Failpoint = {
  /** A checkpoint is about to copy the log into the segments. */
  CheckpointWrite: 'CheckpointWrite',
  /** A compaction is about to read the indexes of a batch. */
  CompactionPlan: 'CompactionPlan',
  /** A compaction is about to copy the pieces that the handler is given. */
  CompactionStep: 'CompactionStep',
  /** A value file is about to be rewritten without its garbage. */
  ValueRewrite: 'ValueRewrite',
  /** Runs are about to be merged, or made again from the segments. */
  RunWrite: 'RunWrite',
  /** Dropped collections that have been noted are about to become garbage. */
  DropRelease: 'DropRelease',
  /** A backup is about to take a step. A full one copies the pieces that the handler is given. */
  BackupStep: 'BackupStep',
  /** Files that no version lists are about to be removed. */
  FileRemoval: 'FileRemoval',
  /** A channel is about to send a message to a peer. It does not if the handler gives true. */
  PeerSend: 'PeerSend',
  /** The server is about to carry out a request on documents, and has found that it may. */
  RequestAdmitted: 'RequestAdmitted',
  /** The server has read a batch of a scan, and still counts the scan as busy. */
  ScanBatch: 'ScanBatch',
  /** A cluster's node, which the handler is given, is about to enter itself in etcd. */
  NodeJoin: 'NodeJoin',
  /** A node is about to `send` its `puts` to etcd. What the handler gives stands in for that call. */
  EtcdTransaction: 'EtcdTransaction',
  /** A node has stopped serving a shard, and is about to hand it over. */
  ShardHandOver: 'ShardHandOver',
  /** A shard asks how far its replicas have come. A commit number from the handler is the answer. */
  ReplicaProgress: 'ReplicaProgress',
  /** The harness's disk is about to sync a file. It does not if the handler gives true. */
  SimulatedSync: 'SimulatedSync',
} as const;

export type Failpoint = keyof typeof Failpoint;

type Handler = (detail: unknown) => unknown;

const handlers: Map<Failpoint, Handler> = new Map();

/** Gives what the handler gives. Code that awaits it can be held up by a promise. */
export function reach(failpoint: Failpoint, detail?: unknown): unknown {
  return handlers.get(failpoint)?.(detail);
}

/** Sets the handler for every store of this thread, and gives the function that takes it away. */
export function onReaching(failpoint: Failpoint, handler: Handler): () => void {
  if (!Object.hasOwn(Failpoint, failpoint)) throw new TypeError(`no failpoint ${failpoint}`);
  handlers.set(failpoint, handler);
  return () => void handlers.delete(failpoint);
}
