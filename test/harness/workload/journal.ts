/** What a workload's callers saw, in order. It is plain JSON, so a doomed process can hand it on. */
import type { DurabilityLevel } from '../../../engine/store/durability-level.js';
import type { Stamp } from '../model/documents.js';
import type { Args } from './operation.js';

export interface CallEntry {
  type: 'call';
  id: number;
  name: string;
  args: Args;
  level: DurabilityLevel;
  nowMs: number;
}

export interface EndEntry {
  type: 'end';
  id: number;
  /** One for each of the call's keys, if its result has them. */
  stamps?: Stamp[];
  value?: unknown;
  /** The code of an error that says the call changed nothing. */
  refusal?: string;
  /** The code of an error after which the call may go either way. */
  failure?: string;
}

export type JournalEntry = CallEntry | EndEntry;
