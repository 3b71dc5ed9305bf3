import {
  ROT_TARGETS,
  type RotTarget,
  STORAGE_EVENTS,
  type StorageCounts,
  zeroCounts,
} from './storage-counts.js';
import type { ReplicaCounts } from './replicas/counts.js';

/** What a crash test did. Every recovery counted here passed every check. */
export interface CrashReport {
  /** The first run's seed. Each later run has the next number. */
  seed: number;
  runs: number;
  /** Kills and power cuts together. */
  crashes: number;
  kills: number;
  powerCuts: number;
  /** The crashes that struck while the store was recovering from another. */
  crashesInRecovery: number;
  /** The power cuts that struck just after a recovery, and had to change nothing that it found. */
  crashesAfterRecovery: number;
  /** Disk calls that were made to fail. */
  diskErrors: number;
  /** Backups, finished or not, that were checked after a crash. */
  backups: number;
  /** Recovered stores that were then damaged, and gave right answers or a CorruptionError. */
  damagedStores: number;
  /**
   * Writes that were acknowledged with no promise to persist, and that a power cut took away. It is
   * the control: power cuts that lose none have shown nothing.
   */
  unsyncedWritesLost: number;
  /** The damaged stores, by where the damage was. */
  rot: Record<RotTarget, number>;
  /** How often each of the store's mechanisms was met. */
  storage: StorageCounts;
  /** What the copies went through. Only in the mode `replicas`. */
  replicas?: ReplicaCounts;
}

export function emptyReport(seed: number): CrashReport {
  return {
    seed,
    runs: 0,
    crashes: 0,
    kills: 0,
    powerCuts: 0,
    crashesInRecovery: 0,
    crashesAfterRecovery: 0,
    diskErrors: 0,
    backups: 0,
    damagedStores: 0,
    unsyncedWritesLost: 0,
    rot: zeroCounts(ROT_TARGETS),
    storage: zeroCounts(STORAGE_EVENTS),
  };
}

export function countCrash(report: CrashReport, kind: 'kill' | 'power'): void {
  report.crashes++;
  if (kind === 'kill') report.kills++;
  else report.powerCuts++;
}
