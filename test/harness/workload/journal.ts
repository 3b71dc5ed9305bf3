/** What a workload's callers saw, in order. It is plain JSON, so a doomed process can hand it on. */
import type { DurabilityLevel } from '../../../engine/store/index.js';
import type { Document, Key, Stamp } from '../model/documents.js';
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

/** One step of the feed's consumer. It saves the cursor together with the effect. */
export interface FeedEntry {
  type: 'feed';
  /** Undefined if it has been told to start again. */
  cursor: string | undefined;
  change?: { key: Key; document: Document | undefined; stamp: Required<Omit<Stamp, 'uuid'>> };
  /** The keys of collections. */
  dropped?: Key[];
  /** The code of the error that broke the feed off. */
  failure?: string;
}

export type JournalEntry = CallEntry | EndEntry | FeedEntry;
