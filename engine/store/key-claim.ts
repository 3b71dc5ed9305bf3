/** Finding the key that a call wants to change, and deciding whether it may: now, later or not. */
import {
  CasMismatchError,
  DocumentExistsError,
  DocumentLockedError,
  DocumentNotFoundError,
  DurableWriteInProgressError,
} from '../../format/errors.js';
import { NotActiveError } from '../../format/storage-errors.js';
import type { CollectionName, KnownCollection } from './catalog.js';
import { Busy, type Entry, type KeyTable, NO_ENTRY } from './key-table.js';
import type { StoreParts } from './store-parts.js';
import type { Task } from './task.js';
import type { VBucket } from './vbucket.js';

export interface Target {
  collection: CollectionName;
  key: string;
  requires: 'absent' | 'present' | 'either';
  /** In decimal: the CAS that the document must have, or that of its lock. */
  cas: string | undefined;
}

/** A key that no other write is using. Unless it is held, that lasts only for the current attempt. */
export interface Claim {
  collection: KnownCollection;
  vbucket: VBucket;
  table: KeyTable;
  /** NO_ENTRY for a key that is not in the table, and is in the store's probe. */
  entry: Entry;
  exists: boolean;
  /** Other writers wait until the key is released or a record is staged for it. */
  isHeld: boolean;
}

export function notFound(key: string): DocumentNotFoundError {
  return new DocumentNotFoundError(`there is no document ${JSON.stringify(key)}`);
}

/** Claims a key whatever its lock and CAS. Returns undefined if the task has been put to wait. */
export function claimIdleKey(parts: StoreParts, task: Task, target: Target): Claim | undefined {
  const { state, loader } = parts;
  const { scheduler } = parts.path;
  const collection = state.catalog.resolve(target.collection);
  const vbucket = state.aim(collection.id, target.key);
  if (vbucket.isReplica) throw new NotActiveError(`vBucket ${vbucket.id} is a replica here`);
  const table = loader.tableOf(vbucket);
  if (table === undefined) return void scheduler.waitForTable(task, vbucket);

  const entry = table.find(state.probe);
  const busy = table.busy(entry);
  if (busy !== Busy.No && (busy !== Busy.DurableWrite || task.controls.waitIfBusy)) {
    return void scheduler.waitForKey(task, vbucket, entry, busy === Busy.DurableWrite);
  }
  const exists = parts.shows(vbucket, entry);
  if (!exists && needsDocument(target)) throw notFound(target.key);
  if (busy !== Busy.No) {
    throw new DurableWriteInProgressError(
      `a durable write to ${JSON.stringify(target.key)} is under way`,
    );
  }
  return { collection, vbucket, table, entry, exists, isHeld: false };
}

/** Claims a key that meets all of `target`. Returns undefined if the task has been put to wait. */
export function claimKey(parts: StoreParts, task: Task, target: Target): Claim | undefined {
  const claim = claimIdleKey(parts, task, target);
  if (claim === undefined || !claim.exists) return claim;
  const { vbucket, table, entry } = claim;
  const { key, cas } = target;
  if (target.requires === 'absent') {
    throw new DocumentExistsError(`document ${JSON.stringify(key)} already exists`);
  }
  const lock = vbucket.lockOn(entry);
  if (lock === undefined) {
    if (cas === undefined || cas === table.cas(entry)) return claim;
    throw new CasMismatchError(
      `document ${JSON.stringify(key)} has changed since it had CAS ${cas}`,
    );
  }
  if (cas === lock.cas) return claim;
  if (task.controls.waitIfBusy) {
    return void parts.path.scheduler.waitForKey(task, vbucket, entry, true);
  }
  throw new DocumentLockedError(`document ${JSON.stringify(key)} is locked`);
}

/** Keeps a claim past the attempt that made it. */
export function holdKey({ state }: StoreParts, claim: Claim): void {
  if (claim.entry === NO_ENTRY) claim.entry = claim.table.add(state.probe);
  claim.table.setBusy(claim.entry, Busy.Held);
  claim.isHeld = true;
}

/** Does nothing if the key has been released or written since it was held. */
export function releaseHold({ path }: StoreParts, claim: Claim): void {
  if (!claim.isHeld) return;
  claim.isHeld = false;
  path.scheduler.releaseKey(claim.vbucket, claim.entry);
}

/** Takes a held claim up again. Holding a key does not stop its collection from changing. */
export function resumeClaim({ state }: StoreParts, claim: Claim, target: Target): Claim {
  claim.collection = state.catalog.stillThere(claim.collection);
  state.probe.setText(claim.collection.id, target.key);
  return claim;
}

export function needsDocument({ requires, cas }: Target): boolean {
  return requires === 'present' || cas !== undefined;
}
