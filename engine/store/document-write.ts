/** A change to one document: the checks that it must pass, and the record that it becomes. */
import {
  CasMismatchError,
  DocumentExistsError,
  DocumentNotFoundError,
  DurableWriteInProgressError,
} from '../../format/errors.js';
import { RECORD_HEADER_BYTES, RecordKind } from '../../format/record.js';
import type { CollectionName } from './catalog.js';
import { limitExpiry } from './expiry.js';
import { checkKey } from './key-probe.js';
import { Busy, EntryState, NO_ENTRY } from './key-table.js';
import type { StoreState } from './store-state.js';
import type { TableLoader } from './table-loader.js';
import { DurabilityLevel } from './durability-level.js';
import { StagedRecord, Task, type WriteControls } from './task.js';
import type { WritePath } from './write-path.js';

export interface StoreParts {
  state: StoreState;
  loader: TableLoader;
  path: WritePath;
}

/** A body within the size limit. A string is stored as UTF-8. */
export interface EncodedValue {
  body: string | Buffer;
  flags: number;
  datatype: number;
}

export interface Mutation {
  collection: CollectionName;
  key: string;
  requires: 'absent' | 'present' | 'either';
  /** The CAS that the document must have, in decimal. */
  cas: string | undefined;
  /** Undefined removes the document. */
  value: EncodedValue | undefined;
  /** Unix seconds, or 0. */
  expiry: number;
}

export function notFound(key: string): DocumentNotFoundError {
  return new DocumentNotFoundError(`there is no document ${JSON.stringify(key)}`);
}

export class DocumentWrite<Result> extends Task<Result> {
  readonly #parts: StoreParts;
  readonly #mutation: Mutation;
  readonly #toResult: (record: StagedRecord, created: boolean) => Result;
  #created: boolean = false;

  constructor(
    parts: StoreParts,
    mutation: Mutation,
    controls: WriteControls,
    toResult: (record: StagedRecord, created: boolean) => Result,
  ) {
    super(controls);
    this.#parts = parts;
    this.#mutation = mutation;
    this.#toResult = toResult;
  }

  override detach(): void {
    checkKey(this.#mutation.key);
    const { value } = this.#mutation;
    if (typeof value?.body === 'object') value.body = Buffer.from(value.body);
  }

  attempt(nowMs: number): void {
    const { state, loader, path } = this.#parts;
    const { key, requires, cas, value, expiry } = this.#mutation;
    const collection = state.catalog.resolve(this.#mutation.collection);
    const vbucket = state.aim(collection.id, key);
    const table = loader.tableOf(vbucket);
    if (table === undefined) return path.scheduler.waitForTable(this, vbucket);

    let entry = table.find(state.probe);
    const busy = table.busy(entry);
    if (busy === Busy.Writing || (busy !== Busy.No && this.controls.waitIfBusy)) {
      return path.scheduler.waitForKey(this, vbucket, entry, busy !== Busy.Writing);
    }
    const exists = table.isVisible(entry, state.nowSeconds);
    if (!exists && (requires === 'present' || cas !== undefined)) throw notFound(key);
    if (busy !== Busy.No) {
      throw new DurableWriteInProgressError(
        `a durable write to ${JSON.stringify(key)} is under way`,
      );
    }
    if (exists && requires === 'absent') {
      throw new DocumentExistsError(`document ${JSON.stringify(key)} already exists`);
    }
    if (cas !== undefined && cas !== table.cas(entry)) {
      throw new CasMismatchError(
        `document ${JSON.stringify(key)} has changed since it had CAS ${cas}`,
      );
    }

    const { probe, casClock } = state;
    const { log } = path;
    const record = new StagedRecord(this);
    const body = value?.body ?? '';
    const at = log.reserve(RECORD_HEADER_BYTES + probe.length + bytesAtMost(body));
    const keyAt = at + RECORD_HEADER_BYTES;
    probe.copyTo(log.slab, keyAt);
    record.keyLength = probe.length;
    record.valueLength =
      typeof body === 'string'
        ? log.slab.write(body, keyAt + probe.length)
        : body.copy(log.slab, keyAt + probe.length);
    if (value === undefined) {
      record.kind = RecordKind.Deletion;
      record.expiry = Math.floor(nowMs / 1000);
    } else {
      record.kind = RecordKind.Mutation;
      record.flags = value.flags;
      record.datatype = value.datatype;
      record.expiry = limitExpiry(expiry, collection.maxExpiry, state.settings.maxExpiry, nowMs);
    }
    record.rev = 1 + (entry === NO_ENTRY ? vbucket.summary.maxDeletedRev : table.rev(entry));
    record.replacedLength = table.state(entry) === EntryState.Live ? table.length(entry) : 0;
    if (entry === NO_ENTRY) entry = table.add(probe);

    casClock.tick(nowMs);
    record.casSeconds = casClock.casSeconds;
    record.casNanos = casClock.casNanos;
    record.collectionId = collection.id;
    record.marks = this.controls.level;
    record.vbucket = vbucket.id;
    record.seqno = ++vbucket.assignedSeqno;
    record.owner = vbucket;
    record.entry = entry;
    table.setBusy(
      entry,
      this.controls.level === DurabilityLevel.None ? Busy.Writing : Busy.DurableWrite,
    );
    this.#created = !exists;
    path.stage(record);
  }

  finish(record: StagedRecord): Result {
    return this.#toResult(record, this.#created);
  }
}

/** Counting a short string's UTF-8 bytes costs more than reserving room for the worst case. */
function bytesAtMost(body: string | Buffer): number {
  return typeof body === 'string' && body.length < 16_384
    ? 3 * body.length
    : Buffer.byteLength(body);
}
