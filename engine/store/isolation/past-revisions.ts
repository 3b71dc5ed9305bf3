/**
 * The revisions that open snapshots still need. With none open it keeps nothing, and costs writes nothing.
 *
 * They are numbered as they are overwritten, and a snapshot starts at the next number. It sees a key's
 * first revision from that number on or, if there is none, the key as it is now.
 */
import { SNAPSHOT_BYTES_MAX } from '../../../format/limits.js';
import { StorageError } from '../../../format/storage-errors.js';
import type { FoundRecord } from '../read/found-record.js';
import type { ReadView } from '../read/read-view.js';
import type { RecordReader } from '../read/record-reader.js';
import type { ValueReader } from '../read/value-reader.js';
import type { Watchers } from '../write/publisher.js';
import type { StagedRecord } from '../write/write-op.js';
import { documentId } from './isolated-reader.js';
import type { LaidOver } from './overlay.js';

/** About what the objects and the entry in the map take. */
const REVISION_OVERHEAD_BYTES: number = 300;
/** What a revision that has been dropped leaves in the list. */
const HOLE_BYTES: number = 8;

export interface SnapshotStats {
  open: number;
  /** Of the overwritten revisions that they keep in memory. */
  heldBytes: number;
  /** Past this, the oldest snapshot fails. */
  limitBytes: number;
}

interface PastRevisionsDeps {
  view: ReadView;
  reader: RecordReader;
  valueReader: ValueReader;
  watchers: Watchers;
}

export class PastRevision implements LaidOver {
  readonly collectionId: number;
  readonly key: string;
  readonly vbucket: number;
  readonly hash: number;
  readonly number: number;
  /** The whole record, or why it could not be read. Undefined if the key had no document. */
  stored: Buffer | Error | undefined;
  earlier: PastRevision | undefined;
  later: PastRevision | undefined;
  readonly #reader: RecordReader;

  constructor(
    reader: RecordReader,
    { collectionId, vbucket, hash, state }: StagedRecord,
    number: number,
  ) {
    this.#reader = reader;
    this.vbucket = vbucket;
    this.hash = hash;
    this.collectionId = collectionId;
    this.key = state!.key;
    this.number = number;
  }

  get bytes(): number {
    return REVISION_OVERHEAD_BYTES + (Buffer.isBuffer(this.stored) ? this.stored.length : 0);
  }

  record(): FoundRecord | undefined {
    if (this.stored instanceof Error) throw this.stored;
    return this.stored && this.#reader.revive(this.stored, this.hash);
  }
}

export class PastRevisions {
  /** A snapshot that starts before this number has been given up. */
  firstNumber: number = 0;
  readonly #deps: PastRevisionsDeps;
  /** How many snapshots are open, by their start, in rising order. */
  readonly #starts: Map<number, number> = new Map();
  #newestStart: number = 0;
  readonly #revisions: (PastRevision | undefined)[] = [];
  readonly #newestOfKey: Map<string, PastRevision> = new Map();
  #bytes: number = 0;

  constructor(deps: PastRevisionsDeps) {
    this.#deps = deps;
  }

  get nextNumber(): number {
    return this.firstNumber + this.#revisions.length;
  }

  stats(): SnapshotStats {
    const open = [...this.#starts.values()].reduce((sum, count) => sum + count, 0);
    return { open, heldBytes: this.#bytes, limitBytes: SNAPSHOT_BYTES_MAX };
  }

  /** Gives the new snapshot's start. */
  open(): number {
    const start = (this.#newestStart = this.nextNumber);
    this.#starts.set(start, (this.#starts.get(start) ?? 0) + 1);
    this.#deps.watchers.add(this.#beforeShown);
    return start;
  }

  release(start: number): void {
    const count = this.#starts.get(start);
    if (count === undefined) return;
    if (count > 1) this.#starts.set(start, count - 1);
    else this.#forget(start);
  }

  /** Undefined if no open snapshot sees it. */
  numbered(number: number): PastRevision | undefined {
    return this.#revisions[number - this.firstNumber];
  }

  /** Undefined if the key has not been written since `start`. */
  seenFrom(start: number, collectionId: number, key: string): PastRevision | undefined {
    let revision = this.#newestOfKey.get(documentId(collectionId, key));
    if (revision === undefined || revision.number < start) return undefined;
    while (revision.earlier !== undefined && revision.earlier.number >= start)
      revision = revision.earlier;
    return revision;
  }

  readonly #beforeShown = (record: StagedRecord): void => {
    const id = documentId(record.collectionId, record.state!.key);
    const earlier = this.#newestOfKey.get(id);
    if (earlier !== undefined && earlier.number >= this.#newestStart) return;
    const revision = new PastRevision(this.#deps.reader, record, this.nextNumber);
    revision.earlier = earlier;
    if (earlier !== undefined) earlier.later = revision;
    if (record.replacedWeight > 0) revision.stored = this.#copyOfCurrent(revision);
    this.#revisions.push(revision);
    this.#newestOfKey.set(id, revision);
    this.#bytes += revision.bytes;
    while (this.#bytes > SNAPSHOT_BYTES_MAX) this.#forget(this.#starts.keys().next().value!);
  };

  /** A record that has been written must be shown whatever the disk does, so this never throws. */
  #copyOfCurrent({ collectionId, key }: PastRevision): Buffer | Error | undefined {
    const { view, valueReader } = this.#deps;
    try {
      const found = view.currentNow(collectionId, key);
      if (!(found instanceof Promise)) return found && valueReader.withValueNow(found).wholeCopy();
      found.catch(() => undefined);
      return new StorageError(
        `the snapshot's revision of ${JSON.stringify(key)} could not be read in time`,
      );
    } catch (error) {
      return error as Error;
    }
  }

  #forget(start: number): void {
    const starts = [...this.#starts.keys()];
    const place = starts.indexOf(start);
    const [older, newer] = [starts[place - 1], starts[place + 1]];
    this.#starts.delete(start);
    if (this.#starts.size === 0) this.#deps.watchers.delete(this.#beforeShown);
    if (newer === undefined) this.#newestStart = older ?? start;
    const end = newer ?? this.nextNumber;
    if (older === undefined) return this.#dropBefore(end);
    // An older snapshot sees a key's revision only if it is the first since its own start.
    for (let number = start; number < end; number++) {
      const revision = this.numbered(number);
      if (revision?.earlier !== undefined && revision.earlier.number >= older) this.#drop(revision);
    }
  }

  #dropBefore(number: number): void {
    for (const revision of this.#revisions.splice(0, number - this.firstNumber)) {
      this.#bytes -= revision?.bytes ?? HOLE_BYTES;
      if (revision !== undefined) this.#unlink(revision);
    }
    this.firstNumber = number;
  }

  #drop(revision: PastRevision): void {
    this.#revisions[revision.number - this.firstNumber] = undefined;
    this.#bytes -= revision.bytes - HOLE_BYTES;
    this.#unlink(revision);
  }

  #unlink({ collectionId, key, earlier, later }: PastRevision): void {
    if (earlier !== undefined) earlier.later = later;
    if (later !== undefined) later.earlier = earlier;
    else if (earlier !== undefined) this.#newestOfKey.set(documentId(collectionId, key), earlier);
    else this.#newestOfKey.delete(documentId(collectionId, key));
  }
}
