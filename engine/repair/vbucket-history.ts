/**
 * Works out the last revision of each key in one vBucket from whatever records are left.
 *
 * A record that is gone could have changed any key of its vBucket, so it casts doubt on every
 * revision before it and on none after it.
 */
import { isUtf8 } from 'node:buffer';
import { randomInt } from 'node:crypto';
import { isPrepare, isProvisional, RecordHeader, RecordKind } from '../../format/record.js';
import { vbucketOf } from '../../format/key-hash.js';
import { type Entry, EntryState, KeyProbe, KeyTable, NO_ENTRY } from '../store/index.js';
import type { FileFindings } from './findings.js';
import type { SeenRecord, Sighting } from './sighting.js';

type KeyedRecord = Pick<SeenRecord, 'header' | 'key'>;

/** A prepare that no later record of its key has ended. */
interface OpenPrepare extends KeyedRecord {
  isReadable: boolean;
}

export class VBucketHistory {
  /** Its offsets hold commit numbers, which order records across files. */
  readonly table: KeyTable;
  readonly #vbucket: number;
  readonly #vbuckets: number | undefined;
  readonly #findings: FileFindings;
  readonly #probe: KeyProbe = new KeyProbe(randomInt(2 ** 31));
  readonly #unreadable: Set<Entry> = new Set();
  readonly #prepares: Map<string, OpenPrepare> = new Map();
  #doubtBeforeCommit: number = 0;
  #isAfterHole: boolean = false;
  #seqno: number = 0;
  #commit: number = 0;

  /** `vbuckets` is how many the store has, if that is known. */
  constructor(vbucket: number, vbuckets: number | undefined, findings: FileFindings) {
    this.table = new KeyTable(this.#probe.seed);
    this.#vbucket = vbucket;
    this.#vbuckets = vbuckets;
    this.#findings = findings;
  }

  /** Revisions before this commit number may not be the last. 0 if no record is missing. */
  get doubtBeforeCommit(): number {
    return this.#isAfterHole ? Infinity : this.#doubtBeforeCommit;
  }

  addFromSegment(seen: Sighting): void {
    if (seen.header === undefined) this.#isAfterHole = true;
    else if (this.#isDocument(seen)) this.#add(seen);
    else {
      this.#findings.damage(seen.file, seen.offset, 'the record does not belong to its vBucket');
      this.#isAfterHole = true;
    }
  }

  /** `lastMissingCommit` is the log's. Unbroken seqnos show that its gaps spared this vBucket. */
  addFromLog(
    records: Iterable<Sighting>,
    checkpointedSeqno: number,
    lastMissingCommit: number,
  ): void {
    this.#seqno = checkpointedSeqno;
    for (const seen of records) {
      if (seen.header !== undefined && seen.isConfirmed && this.#vbuckets !== undefined) {
        const { seqno } = seen.header;
        if (seqno <= this.#seqno) {
          this.#findings.damage(seen.file, seen.offset, `seqno ${seqno} is out of order`);
        }
        if (seqno !== this.#seqno + 1 && lastMissingCommit > 0) this.#isAfterHole = true;
      }
      this.addFromSegment(seen);
    }
    if (lastMissingCommit > this.#commit) this.#isAfterHole = true;
  }

  /**
   * Commits the open prepares, as `open` and `promote` would, since they may have been acknowledged.
   * Call it after the last record. Gives the records that the commits would be.
   */
  commitPrepares(): RecordHeader[] {
    const { table } = this;
    const commits: RecordHeader[] = [];
    for (const prepare of this.#prepares.values()) {
      const { header } = prepare;
      const isDeletion = header.kind === RecordKind.PreparedDeletion;
      // Its abort may be what is gone. The document stays, and is then listed as doubtful.
      if (isDeletion && header.commit < this.doubtBeforeCommit) continue;
      const entry = this.#find(prepare);
      const isLive = entry !== NO_ENTRY && table.state(entry) === EntryState.Live;
      header.kind = isDeletion ? RecordKind.Deletion : RecordKind.Mutation;
      header.replacedLength = isLive ? table.length(entry) : 0;
      if (this.#revise(prepare, prepare.isReadable)) commits.push(header);
    }
    return commits;
  }

  /** The entry of the live document whose last revision this is, or NO_ENTRY. */
  entryOf(seen: SeenRecord): Entry {
    const entry = this.#find(seen);
    const isLast = this.table.offset(entry) === seen.header.commit;
    return isLast && this.table.state(entry) === EntryState.Live ? entry : NO_ENTRY;
  }

  *liveEntries(): Generator<Entry> {
    const { table } = this;
    for (let entry = table.next(NO_ENTRY); entry !== NO_ENTRY; entry = table.next(entry)) {
      if (table.state(entry) === EntryState.Live) yield entry;
    }
  }

  isReadable(entry: Entry): boolean {
    return !this.#unreadable.has(entry);
  }

  #add(seen: SeenRecord): void {
    const { header, isConfirmed } = seen;
    const { commit } = header;
    if (this.#isAfterHole || !isConfirmed) {
      const doubt = isConfirmed ? commit : commit + 1;
      this.#doubtBeforeCommit = Math.max(this.#doubtBeforeCommit, doubt);
    }
    if (isConfirmed) {
      this.#isAfterHole = false;
      this.#seqno = header.seqno;
      this.#commit = commit;
    }

    if (isPrepare(header.kind) || this.#prepares.size > 0) this.#trackPrepare(seen);
    if (!isProvisional(header.kind)) this.#revise(seen, seen.value !== undefined);
  }

  #trackPrepare({ header, key, value }: SeenRecord): void {
    const id = `${header.collectionId}/${key.toString('latin1')}`;
    if (header.commit < (this.#prepares.get(id)?.header.commit ?? 0)) return;
    if (!isPrepare(header.kind)) return void this.#prepares.delete(id);
    this.#prepares.set(id, {
      header: Object.assign(new RecordHeader(), header),
      key: Buffer.from(key),
      isReadable: value !== undefined,
    });
  }

  /** Returns whether the record is now its key's last revision. */
  #revise(record: KeyedRecord, isReadable: boolean): boolean {
    const { commit } = record.header;
    const entry = this.#find(record) || this.table.add(this.#probe);
    const known = this.table.state(entry) === EntryState.Blank ? -1 : this.table.offset(entry);
    // With no manifest, a record may be met twice: in a segment, and in a log not yet removed.
    if (commit < known || (commit === known && !isReadable)) return false;
    this.table.set(entry, record.header, commit);
    if (isReadable) this.#unreadable.delete(entry);
    else this.#unreadable.add(entry);
    return true;
  }

  #find({ header, key }: KeyedRecord): Entry {
    this.#probe.setBytes(header.collectionId, key, 0, key.length);
    return this.table.find(this.#probe);
  }

  #isDocument({ header, key }: SeenRecord): boolean {
    if (header.kind === RecordKind.Catalog || key.length === 0 || !isUtf8(key)) return false;
    const vbuckets = this.#vbuckets;
    return vbuckets === undefined || vbucketOf(key, key.length, vbuckets) === this.#vbucket;
  }
}
