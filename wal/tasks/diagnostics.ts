/** What stores publish on `node:diagnostics_channel`. Each event comes when its work has ended. */
import { type Channel, channel } from 'node:diagnostics_channel';
import { queueMicrotask } from '../io/clock.js';

interface StoreEvent {
  /** The store's folder, as an absolute path. */
  folder: string;
  durationMs: number;
}

/** On `settledb:flush`: one sync of the log. */
export interface FlushEvent extends StoreEvent {
  records: number;
  bytes: number;
}

/** On `settledb:checkpoint`: part of the log has gone into the segments. */
export interface CheckpointEvent extends StoreEvent {
  records: number;
  /** To segments and indexes. */
  writtenBytes: number;
}

/** On `settledb:compaction`: these vBuckets have new segments. */
export interface CompactionEvent extends StoreEvent {
  vbuckets: number[];
  writtenBytes: number;
  reclaimedBytes: number;
}

interface Publisher<Event> extends Channel {
  publish(event: Event): void;
}

export const flushes: Publisher<FlushEvent> = channel('settledb:flush');
export const checkpoints: Publisher<CheckpointEvent> = channel('settledb:checkpoint');
export const compactions: Publisher<CompactionEvent> = channel('settledb:compaction');

/** Subscribers run on a stack of their own, so that one that calls the store finds it in order. */
export function publish<Event>(to: Publisher<Event>, event: Event): void {
  if (to.hasSubscribers) queueMicrotask(() => to.publish(event));
}
