/** Becoming a folder's owner, or else reaching the one that it has. The folder's lock alone decides who owns it. */
import { FolderInUseError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/io/disk.js';
import type { BucketContext } from '../api/bucket-context.js';
import { type OpenPlan, ownStore } from '../api/open.js';
import type { Runtime } from '../runtime/runtime.js';
import { type Connection, dial } from './handshake.js';
import { listen } from './host.js';

const POLL_MS: number = 10;

export interface Search {
  /** Ends it. */
  signal: AbortSignal;
  /** How long it leaves the folder to others. */
  deferMs?: number;
  onInUse?(error: FolderInUseError): void;
}

/** Opens the store, and lets others attach unless it is only there to be read. */
export async function becomeOwner(runtime: Runtime, plan: OpenPlan): Promise<BucketContext> {
  const context = await ownStore(runtime, plan);
  await welcomeOthers(context, plan);
  return context;
}

export async function welcomeOthers(context: BucketContext, plan: OpenPlan): Promise<void> {
  const { readOnly, readsFenced } = plan.storeOptions;
  const isOutOfDate = readsFenced && context.store.health.failure !== undefined;
  if (!readOnly && !isOutOfDate) await listen(context, plan.isShared);
}

/** It gives undefined once the signal is aborted. It keeps no process alive while it waits. */
export async function findOwner(
  runtime: Runtime,
  plan: OpenPlan,
  { signal, deferMs = 0, onInUse }: Search,
): Promise<Connection | BucketContext | undefined> {
  const { clock } = runtime;
  const atOnce = { ...plan, storeOptions: { ...plan.storeOptions, lockTimeoutMs: 0 } };
  const terms = { waitIfBusy: plan.waitIfBusy, isBucket: true };
  const mayOwnAt = clock.monotonic() + deferMs;
  while (!signal.aborted) {
    try {
      if (clock.monotonic() >= mayOwnAt) return await becomeOwner(runtime, atOnce);
    } catch (error) {
      if (!(error instanceof FolderInUseError)) throw error;
      onInUse?.(error);
    }
    const connection = await dial(plan.path, terms, signal).catch((error: unknown) => {
      throw typedError(error);
    });
    if (connection !== undefined) return connection;
    await new Promise<void>((resolve) => clock.after(POLL_MS, resolve, { keepAlive: false }));
  }
  return undefined;
}
