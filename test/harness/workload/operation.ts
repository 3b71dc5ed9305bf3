import type { Bucket } from '../../../engine/api/bucket.js';
import type { MutationResult } from '../../../engine/api/results.js';
import type { WriteOptions } from '../../../engine/api/options.js';
import type { Clock } from '../../../wal/io/clock.js';
import type { Gauge } from '../machine/gauge.js';
import type { Draft, Key } from '../model/documents.js';
import type { Dice } from './dice.js';
import type { JournalEntry } from './journal.js';

/** Plain JSON. `keys` names every key that the operation reads or writes. */
export interface Args {
  keys: readonly Key[];
}

export interface Answer {
  /** One for each key, if the call tells the CAS that it wrote. */
  results?: readonly (MutationResult | { cas: string })[];
  /** Plain JSON, which must equal what `effect` returns. */
  value?: unknown;
}

/** The process that the workload runs in, real or simulated. */
export interface Host {
  clock: Clock;
  backupsFolder: string;
  /** Given to every write. */
  timeoutMs?: number;
  countIfPooled: Gauge['countIfPooled'];
  note(entry: JournalEntry): void;
}

/** One kind of call in the workload. It makes at most one write, which may span several keys. */
export interface Operation<Own extends Args = Args> {
  /** How often it is chosen, next to the others. */
  weight: number;
  /**
   * Calls to one key that all have this set may overlap, and must take effect in the order made.
   * Any other call has its keys to itself.
   */
  queues?: true;
  /** What is on disk once it has succeeded, whatever the durability level. */
  promises?: 'itself' | 'all-before';
  /** It takes no durability level. */
  ignoresLevel?: true;
  generate(dice: Dice): Own;
  perform(bucket: Bucket, args: Own, options: WriteOptions, host: Host): Promise<Answer | void>;
  /** Does to the model what `perform` does to the bucket, or throws a Refusal. */
  effect(draft: Draft, args: Own): unknown;
}

/** Infers an operation's own arguments, and hides them from the table. */
export function operation<Own extends Args>(definition: Operation<Own>): Operation {
  return definition;
}
