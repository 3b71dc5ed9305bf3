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
  /** Dropped collections that have been noted are about to become garbage. */
  DropRelease: 'DropRelease',
  /** A backup is about to copy the pieces that the handler is given. */
  BackupStep: 'BackupStep',
  /** Files that no version lists are about to be removed. */
  FileRemoval: 'FileRemoval',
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
