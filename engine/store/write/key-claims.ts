/** Finding the key that a call wants to change, and deciding whether it may: now, later or not. */
import {
  CasMismatchError,
  DocumentExistsError,
  DocumentLockedError,
  DocumentNotFoundError,
  DurableWriteInProgressError,
} from '../../../format/errors.js';
import { NotActiveError } from '../../../format/storage-errors.js';
import type { CollectionName, KnownCollection, LiveCatalog } from '../catalog/catalog.js';
import { KeyProbe } from '../keys/key-probe.js';
import { Busy, type KeyStates } from '../keys/key-states.js';
import { type Entry, type KeyTable, NO_ENTRY } from '../keys/key-table.js';
import type { TableLoader } from '../keys/table-loader.js';
import { type VBucket, vbucketFor } from '../keys/vbucket.js';
import type { ReadView } from '../read/read-view.js';
import type { Role } from '../role.js';
import type { WriteOp } from './write-op.js';
import type { WriteQueue } from './write-queue.js';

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
  key: string;
  vbucket: VBucket;
  table: KeyTable;
  /** NO_ENTRY for a key that is not in the table. */
  entry: Entry;
  exists: boolean;
  /** Other writers wait until the key is released or a record is staged for it. */
  isHeld: boolean;
}

interface KeyClaimsDeps {
  role: Role;
  catalog: LiveCatalog;
  vbuckets: readonly VBucket[];
  states: KeyStates;
  loader: TableLoader;
  view: ReadView;
  queue: WriteQueue;
}

export class KeyClaims {
  readonly #deps: KeyClaimsDeps;
  readonly #probe: KeyProbe;

  constructor(deps: KeyClaimsDeps) {
    this.#deps = deps;
    this.#probe = new KeyProbe(deps.loader.seed);
  }

  /** Claims a key that meets all of `target`. Returns undefined if the op has been put to wait. */
  claim(op: WriteOp, target: Target): Claim | undefined {
    const claim = this.claimIdle(op, target);
    if (claim === undefined || !claim.exists) return claim;
    const { vbucket, table, entry } = claim;
    const { key, cas } = target;
    if (target.requires === 'absent') {
      throw new DocumentExistsError(`document ${JSON.stringify(key)} already exists`);
    }
    const id = vbucket.keyId(entry);
    const lock = this.#deps.states.lockOn(id);
    if (lock === undefined) {
      if (cas === undefined || cas === table.cas(entry)) return claim;
      throw new CasMismatchError(
        `document ${JSON.stringify(key)} has changed since it had CAS ${cas}`,
      );
    }
    if (cas === lock.cas) return claim;
    if (op.controls.waitIfBusy) return void this.#deps.queue.waitForKey(op, id, true);
    throw new DocumentLockedError(`document ${JSON.stringify(key)} is locked`);
  }

  /** Claims a key whatever its lock and CAS. Returns undefined if the op has been put to wait. */
  claimIdle(op: WriteOp, target: Target): Claim | undefined {
    const { role, catalog, vbuckets, states, loader, view, queue } = this.#deps;
    const { key } = target;
    const collection = catalog.resolve(target.collection);
    const probe = this.#probe.setText(collection.id, key);
    const vbucket = vbucketFor(vbuckets, probe);
    if (role.isReplica) throw new NotActiveError(`vBucket ${vbucket.id} is a replica here`);
    const table = loader.tableOf(vbucket);
    if (table === undefined) return void queue.waitForTable(op, vbucket);

    const entry = table.find(probe);
    const busy = entry === NO_ENTRY ? Busy.No : states.busy(vbucket.keyId(entry));
    if (busy !== Busy.No && (busy !== Busy.DurableWrite || op.controls.waitIfBusy)) {
      return void queue.waitForKey(op, vbucket.keyId(entry), busy === Busy.DurableWrite);
    }
    const exists = view.shows(vbucket, entry);
    if (!exists && needsDocument(target)) throw notFound(key);
    if (busy !== Busy.No) {
      throw new DurableWriteInProgressError(
        `a durable write to ${JSON.stringify(key)} is under way`,
      );
    }
    return { collection, key, vbucket, table, entry, exists, isHeld: false };
  }

  /** Keeps a claim past the attempt that made it. */
  hold(claim: Claim): void {
    if (claim.entry === NO_ENTRY) {
      claim.entry = claim.table.add(this.#probe.setText(claim.collection.id, claim.key));
    }
    this.#deps.states.setBusy(claim.vbucket.keyId(claim.entry), Busy.Held);
    claim.isHeld = true;
  }

  /**
   * Takes a held claim up again. Holding a key stops neither its collection from being dropped nor
   * its document from expiring.
   */
  resume(claim: Claim, target: Target): Claim {
    const { catalog, view } = this.#deps;
    claim.collection = catalog.stillThere(claim.collection);
    if (needsDocument(target) && !view.shows(claim.vbucket, claim.entry)) throw notFound(claim.key);
    return claim;
  }

  /** For a write that has not read the document: one that has expired since it was held is absent. */
  recheck(claim: Claim): Claim {
    claim.exists &&= this.#deps.view.shows(claim.vbucket, claim.entry);
    return claim;
  }

  /** Does nothing if the key has been released or written since it was held. */
  release(claim: Claim): void {
    if (!claim.isHeld) return;
    claim.isHeld = false;
    this.#deps.queue.releaseKey(claim.vbucket, claim.entry);
  }
}

export function notFound(key: string): DocumentNotFoundError {
  return new DocumentNotFoundError(`there is no document ${JSON.stringify(key)}`);
}

function needsDocument({ requires, cas }: Target): boolean {
  return requires === 'present' || cas !== undefined;
}
