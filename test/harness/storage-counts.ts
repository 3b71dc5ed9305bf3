/** Which of the store's mechanisms a test has met, so that one can tell if a check had nothing to see. */
export const STORAGE_EVENTS = {
  shaped: 'stores checked with documents encoded by shape',
  packed: 'stores checked with text packed against a dictionary',
  retrained: 'stores checked with several codebooks in use in one collection',
  severalRuns: 'stores checked with several runs of keys',
  keptGenerations: 'stores checked with a log generation kept for its large values',
  valueFiles: 'stores checked with large values copied out of the log',
  equalHashes: 'stores checked with documents whose keys have one hash',
  indexed: 'stores checked with entries in secondary indexes',
  runMerges: 'merges of runs',
  runRebuilds: 'rebuilds of runs from the segments',
  valueRewrites: 'value files rewritten without their garbage',
  valueRemovals: 'value files removed as garbage',
  purgedBackups: 'backups purged of garbage',
  witnesses: 'recoveries that found a witness',
  pooledReads: 'reads that waited for the thread pool',
  pooledOverwrites: 'overwrites that waited for the thread pool',
} as const;

export type StorageCounts = Record<keyof typeof STORAGE_EVENTS, number>;

/** Where bit rot strikes. The manifest has the codebooks, and `codebooks` is their spare copy. */
export const ROT_TARGETS = {
  log: 'the log',
  segment: 'a segment',
  index: 'a seqno index',
  run: 'a run of keys',
  values: 'a value file',
  valueMap: "a value file's map",
  manifest: 'a manifest',
  codebooks: 'the spare codebooks',
  witness: 'the witness',
} as const;

export type RotTarget = keyof typeof ROT_TARGETS;

export function zeroCounts<Name extends string>(names: Record<Name, string>): Record<Name, number> {
  return Object.fromEntries(Object.keys(names).map((name) => [name, 0])) as Record<Name, number>;
}
