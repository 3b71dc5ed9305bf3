/**
 * Works out the last revision of each key in one vBucket from whatever records are left.
 *
 * A record that is gone could have changed any key of its vBucket, so it casts doubt on every
 * revision before it and on none after it. One that the index still lists concerns only the key
 * that has its hash.
 */
import { isUtf8 } from 'node:buffer';
import { randomInt } from 'node:crypto';
import { vbucketOf } from '../../format/key-hash.js';
import type { Manifest } from '../../format/manifest.js';
import { isPrepare, isProvisional, RecordKind } from '../../format/record.js';
import type { IndexEntry } from '../../format/seqno-index.js';
import type { Tallies } from '../../format/summary.js';
import type { FileFindings } from './findings.js';
import { RevisionTable, type Row, Standing } from './revision-table.js';
import type { SeenRecord, Sighting } from './sighting.js';

/** What both a record's header and its entry in the index say of it. */
type Outline = Pick<IndexEntry, 'kind' | 'commit' | 'weight'>;

/** A prepare that no later record of its key has ended. */
interface OpenPrepare extends Outline {
  isReadable: boolean;
}

export class VBucketHistory {
  readonly table: RevisionTable;
  readonly #vbucket: number;
  readonly #manifest: Manifest | undefined;
  readonly #findings: FileFindings;
  readonly #prepares: Map<Row, OpenPrepare> = new Map();
  /** The records whose heads are damaged, and whose hashes no known key has, oldest first. */
  #nameless: IndexEntry[] = [];
  #doubtBeforeCommit: number = 0;
  #isAfterHole: boolean = false;
  #seqno: number = 0;
  #commit: number = 0;

  constructor(vbucket: number, manifest: Manifest | undefined, findings: FileFindings) {
    this.table = new RevisionTable(manifest?.hashSeed ?? randomInt(2 ** 31));
    this.#vbucket = vbucket;
    this.#manifest = manifest;
    this.#findings = findings;
  }

  /** Revisions before this commit number may not be the last. 0 if no record is missing. */
  get doubtBeforeCommit(): number {
    return this.#isAfterHole ? Infinity : this.#doubtBeforeCommit;
  }

  get nameless(): readonly IndexEntry[] {
    return this.#nameless;
  }

  /** The last record of each document whose key nothing names. */
  get namelessDocuments(): IndexEntry[] {
    const last = new Map<string, IndexEntry>();
    for (const entry of this.#nameless) {
      const id = `${entry.collectionId}/${entry.hash}`;
      last.delete(`prepare/${id}`);
      last.set(isProvisional(entry.kind) ? `prepare/${id}` : id, entry);
    }
    return [...last.values()].filter(({ kind }) => writesDocument(kind));
  }

  /** `isReadable` says whether its value could be read and decoded. */
  addFromSegment(seen: Sighting, isReadable: boolean): void {
    if (seen.header === undefined) {
      // Without the manifest's seed, a hash names no key.
      if (seen.entry === undefined || this.#manifest === undefined) this.#isAfterHole = true;
      else {
        this.#reach(seen.entry, true);
        this.#nameless.push(seen.entry);
      }
    } else if (this.#isDocument(seen)) {
      const { header, key } = seen;
      this.#reach(header, seen.isConfirmed);
      this.#apply(this.table.obtain(header.collectionId, key), header, isReadable);
    } else {
      this.#findings.damage(seen.file, seen.offset, 'the record does not belong to its vBucket');
      this.#isAfterHole = true;
    }
  }

  /** Gives each record whose head is damaged to the key in the table that has its hash. */
  nameByHash(): void {
    this.#nameless = this.#nameless.filter((entry) => {
      const rows = this.table.withHash(entry.collectionId, entry.hash);
      if (rows.length === 1) this.#apply(rows[0]!, entry, false);
      if (rows.length > 1) this.#doubt(entry.commit);
      return rows.length === 0;
    });
  }

  beginLog(): void {
    this.nameByHash();
    this.#seqno = this.#manifest?.segments[this.#vbucket]?.summary.highSeqno ?? 0;
  }

  /** `lastMissingCommit` is the log's. Unbroken seqnos show that its gaps spared this vBucket. */
  addFromLog(seen: Sighting, isReadable: boolean, lastMissingCommit: number): void {
    if (seen.header !== undefined && seen.isConfirmed && this.#manifest !== undefined) {
      const { seqno } = seen.header;
      if (seqno <= this.#seqno) {
        this.#findings.damage(seen.file, seen.offset, `seqno ${seqno} is out of order`);
      }
      if (seqno !== this.#seqno + 1 && lastMissingCommit > 0) this.#isAfterHole = true;
    }
    this.addFromSegment(seen, isReadable);
  }

  endLog(lastMissingCommit: number): void {
    if (lastMissingCommit > this.#commit) this.#isAfterHole = true;
    this.nameByHash();
  }

  /**
   * Commits the open prepares, as `open` and `promote` would, since they may have been acknowledged.
   * Call it after the last record. `tallies` gains what the commits would add.
   */
  commitPrepares(tallies: Tallies): void {
    const { table } = this;
    for (const [row, prepare] of this.#prepares) {
      const isDeletion = prepare.kind === RecordKind.PreparedDeletion;
      // Its abort may be what is gone. The document stays, and is then listed as doubtful.
      if (isDeletion && prepare.commit < this.doubtBeforeCommit) continue;
      const count = (sign: number): void => {
        if (!table.isLive(row)) return;
        const liveBytes = table.revision(row).weight;
        tallies.merge([{ collectionId: table.collectionId(row), documents: 1, liveBytes }], sign);
      };
      count(-1);
      this.#revise(row, prepare, prepare.isReadable);
      count(1);
    }
  }

  /** The row of the key whose last revision this is, if it is one. */
  rowOf({ header, key }: SeenRecord): Row | undefined {
    const row = this.table.find(header.collectionId, key);
    if (row === undefined) return undefined;
    const { standing, commit } = this.table.revision(row);
    return standing !== Standing.Blank && commit === header.commit ? row : undefined;
  }

  #reach({ seqno, commit }: Pick<IndexEntry, 'seqno' | 'commit'>, isConfirmed: boolean): void {
    if (!isConfirmed) return this.#doubt(commit + 1);
    if (this.#isAfterHole) this.#doubt(commit);
    this.#isAfterHole = false;
    this.#seqno = seqno;
    this.#commit = commit;
  }

  #doubt(beforeCommit: number): void {
    this.#doubtBeforeCommit = Math.max(this.#doubtBeforeCommit, beforeCommit);
  }

  /** A key's records may come in any order. */
  #apply(row: Row, record: Outline, isReadable: boolean): void {
    const { kind, commit, weight } = record;
    if (this.table.noteRecord(row, commit)) {
      if (isPrepare(kind)) this.#prepares.set(row, { kind, commit, weight, isReadable });
      else this.#prepares.delete(row);
    }
    if (!isProvisional(kind)) this.#revise(row, record, isReadable);
  }

  #revise(row: Row, { kind, commit, weight }: Outline, isReadable: boolean): void {
    const known = this.table.revision(row).commit;
    // With no manifest, a record may be met twice: in a segment, and in a log not yet removed.
    if (commit < known || (commit === known && !isReadable)) return;
    const live = isReadable ? Standing.Intact : Standing.Unreadable;
    const standing = writesDocument(kind) ? live : Standing.Removed;
    this.table.setRevision(row, { standing, commit, weight });
  }

  #isDocument({ header, key }: SeenRecord): boolean {
    if (header.kind === RecordKind.StoreWide || key.length === 0 || !isUtf8(key)) return false;
    const vbuckets = this.#manifest?.settings.vbuckets;
    return vbuckets === undefined || vbucketOf(key, key.length, vbuckets) === this.#vbucket;
  }
}

export function writesDocument(kind: number): boolean {
  return kind === RecordKind.Mutation || kind === RecordKind.PreparedMutation;
}
