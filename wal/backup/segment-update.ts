/**
 * Gives a backup's segments the records that a store needs, and no other.
 *
 * Invariant: the store alone decides which records those are. The earlier backup only saves reading
 * them there, so whatever else it holds, and whatever is damaged in it, has no effect on the result.
 *
 * It writes only new files, and past the lengths that the backup's manifest lists.
 */
import { encodeFileHeader } from '../../format/file-header.js';
import { emptySegment, type Segment } from '../../format/manifest.js';
import { isPrepare, RECORD_HEAD_BYTES_MAX, RecordKind, writeHead } from '../../format/record.js';
import { IndexEncoder, IndexEntry, isBareTombstone } from '../../format/seqno-index.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { addToSummary, alone, emptySummary } from '../../format/summary.js';
import { indexFile, segmentFile } from '../folder/store-files.js';
import { type Disk, errnoOf, withFile } from '../io/disk.js';
import { APPENDER_BYTES, FileAppender } from '../io/file-appender.js';
import { SyncPipeline } from '../io/sync-pipeline.js';
import type { DamagedPlace, DamagedRecord } from '../record-check.js';
import { IndexWriter } from '../segments/index-writer.js';
import { LastRecords } from '../segments/last-records.js';
import { keyComparer } from '../segments/segment-heads.js';
import { ValueFiles } from '../values/value-files.js';
import { type CopyFiles, type HeldEntry, HeldRecords, type Holding } from './held-records.js';

export interface SegmentsToUpdate {
  store: CopyFiles;
  backup: CopyFiles;
  vbuckets: { vbucket: number; inStore: Holding; inBackup: Holding }[];
  /** Up to here, a commit number means the same record in both. */
  commonCommit: number;
  /** The records of any other collection are garbage. */
  collectionIds: number[];
  /** For every new segment. No file has had it before. */
  segmentId: number;
}

export interface UpdatedSegments {
  /** One for each vBucket, in order. The index of one that was appended to has yet to be extended. */
  segments: Segment[];
  /** Of the records that came from the store. */
  copiedBytes: number;
  /** In the store, and costing no document. */
  damage: DamagedPlace[];
  /** In the store. If there is one, the segments are of no use. */
  loss: DamagedRecord | undefined;
}

/** A record that the store needs, and the same record in the backup if that has it. */
interface Needed {
  entry: HeldEntry;
  twin: HeldEntry | undefined;
}

/** Both copies of one vBucket, and the new segment as far as it has been made. */
interface Sides {
  vbucket: number;
  store: HeldRecords;
  backup: HeldRecords;
  segment: Segment;
}

/** The segments are synced when this returns, but not their names. */
export async function updateSegments(disk: Disk, job: SegmentsToUpdate): Promise<UpdatedSegments> {
  const updater = new Updater(disk, job);
  await ValueFiles.use(disk, job.store.place, (storeValues) =>
    ValueFiles.use(disk, job.backup.place, (backupValues) =>
      SyncPipeline.run(disk, async (files) => {
        for (const { vbucket, inStore, inBackup } of job.vbuckets) {
          const store = new HeldRecords(disk, job.store, storeValues, vbucket, inStore);
          const backup = new HeldRecords(disk, job.backup, backupValues, vbucket, inBackup);
          try {
            await updater.update(files, { vbucket, store, backup, segment: emptySegment() });
          } finally {
            store.close();
            backup.close();
          }
        }
      }),
    ),
  );
  return updater.result;
}

class Updater {
  readonly result: UpdatedSegments = { segments: [], copiedBytes: 0, damage: [], loss: undefined };
  readonly #disk: Disk;
  readonly #job: SegmentsToUpdate;
  readonly #collectionIds: ReadonlySet<number>;
  readonly #gathered: Buffer = Buffer.allocUnsafe(APPENDER_BYTES);
  readonly #head: Buffer = Buffer.allocUnsafe(RECORD_HEAD_BYTES_MAX);
  readonly #encoder: IndexEncoder = new IndexEncoder();
  readonly #written: IndexEntry = new IndexEntry();

  constructor(disk: Disk, job: SegmentsToUpdate) {
    this.#disk = disk;
    this.#job = job;
    this.#collectionIds = new Set(job.collectionIds);
  }

  async update(files: SyncPipeline, sides: Sides): Promise<void> {
    const { store, backup, segment } = sides;
    this.result.segments.push(segment);
    const entries = await this.#neededEntries(sides);
    if (store.segment.id === 0 && store.entries.length === 0) return;

    const isListed = await backup.listSegment().catch(ignoreDamage);
    const inSegment = backup.entries.slice();
    unlessDamaged(() => backup.listLog());
    const needed = this.#withTwins(sides, entries);
    const canStay =
      backup.segment.id !== 0 &&
      isListed === true &&
      inSegment.every((entry, index) => needed[index]?.twin === entry) &&
      unlessDamaged(() => backup.hasSegmentHeader()) === true;
    if (canStay && keepIfIntact(sides, inSegment))
      await this.#append(files, sides, needed.slice(inSegment.length));
    else await this.#rewrite(files, sides, needed);
  }

  /** Each key's last records, as a compaction keeps them. It starts the accounts of the new segment. */
  async #neededEntries({ store, segment }: Sides): Promise<HeldEntry[]> {
    const whole = { ...store.segment.summary };
    await store.listSegment();
    store.listLog((header) => addToSummary(whole, header));
    const { highSeqno, maxDeletedRev } = whole;
    segment.summary = { ...emptySummary(), highSeqno, maxDeletedRev };
    segment.purgeSeqno = store.segment.purgeSeqno;
    segment.purgeCommit = store.segment.purgeCommit;

    const sameKey = keyComparer((into, offset) => store.copyAt(into, offset));
    const last = new LastRecords(store.segmentPath, sameKey);
    for (const entry of store.entries) last.add(entry);
    const needed = store.entries.filter((entry) => {
      if (!last.has(entry)) return false;
      // A prepare stays until it is ended, since what ends it counts against it.
      if (isPrepare(entry.kind) || this.#collectionIds.has(entry.collectionId)) return true;
      segment.purgeSeqno = Math.max(segment.purgeSeqno, entry.seqno);
      return false;
    });
    const hasAll = needed.length === store.entries.length;
    segment.compactedSeqno = hasAll ? store.segment.compactedSeqno : highSeqno;
    return needed;
  }

  #withTwins({ store, backup }: Sides, entries: HeldEntry[]): Needed[] {
    const bySeqno = new Map(backup.entries.map((entry) => [entry.seqno, entry]));
    const needed = entries.map((entry): Needed => {
      const twin = entry.commit <= this.#job.commonCommit ? bySeqno.get(entry.seqno) : undefined;
      return { entry, twin: twin !== undefined && looksTheSame(entry, twin) ? twin : undefined };
    });
    // A machine that is rolled back with its memory diverges within a branch. So the newest twin
    // must have its record's very CAS, and then vouches for those before it.
    for (let index = needed.length - 1; index >= 0; index--) {
      const { entry, twin } = needed[index]!;
      if (twin === undefined) continue;
      const isSame = unlessDamaged(() => {
        const [a, b] = [store.readHead(entry), backup.readHead(twin)];
        return (
          a.casSeconds === b.casSeconds &&
          a.casNanos === b.casNanos &&
          a.valueChecksum === b.valueChecksum
        );
      });
      if (isSame === true) break;
      needed[index]!.twin = undefined;
    }
    return needed;
  }

  /**
   * The index is left as it is. Were this backup opened after an interruption, blocks past the
   * index's end could pass for those of the records that it then writes.
   */
  async #append(files: SyncPipeline, sides: Sides, needed: Needed[]): Promise<void> {
    const { backup, segment } = sides;
    if (needed.length === 0) return;
    await files.write(backup.segmentPath, 'write', (fd) =>
      this.#copy(sides, needed, new FileAppender(this.#disk, fd, segment.length, this.#gathered)),
    );
  }

  #rewrite(files: SyncPipeline, sides: Sides, needed: Needed[]): Promise<void> {
    const disk = this.#disk;
    const { vbucket, segment } = sides;
    segment.id = this.#job.segmentId;
    const file = segmentFile(this.#job.backup.place, vbucket, segment.id);
    const index = indexFile(this.#job.backup.place, vbucket, segment.id);
    return files.write(file.path, 'replace', (fd) =>
      withFile(disk, index.path, 'replace', async (indexFd) => {
        const records = new FileAppender(disk, fd, 0, this.#gathered);
        records.add(encodeFileHeader(file));
        const writer = new IndexWriter(disk, indexFd, index, 0, this.#encoder);
        this.#copy(sides, needed, records, writer);
        writer.endBlock();
        segment.indexLength = writer.length;
      }),
    );
  }

  #copy(sides: Sides, needed: Needed[], records: FileAppender, index?: IndexWriter): void {
    const { store, backup, segment } = sides;
    for (const { entry, twin } of needed) {
      const kept = twin && unlessDamaged(() => read(backup, twin));
      const value = kept ?? this.#readFromStore(sides, entry);
      if (value === undefined) continue;
      const { header, head } = kept === undefined ? store : backup;
      const keyAt = header.headerLength;
      // The backup numbers its own generations, so a record can point only into a value file that it had.
      if (kept === undefined || !header.isInValueFile) header.ownValue();
      this.#written.offset = records.end;
      records.add(this.#head, 0, writeHead(header, head, keyAt, this.#head, 0));
      if (!header.isApart) records.add(value);
      index?.add(this.#written.describe(header, head, keyAt, this.#job.store.place.hashSeed));
      count(segment, entry, header.isApart);
      if (kept === undefined) this.result.copiedBytes += header.length;
    }
    records.flush();
    segment.length = records.end;
  }

  /** Undefined if the record is damaged. */
  #readFromStore({ store, segment }: Sides, entry: HeldEntry): Buffer | undefined {
    let hasHead = false;
    try {
      store.readHead(entry);
      hasHead = true;
      return store.readValue(entry);
    } catch (error) {
      if (!(error instanceof CorruptionError)) throw error;
      const place = { file: error.file, offset: error.offset, reason: error.reason };
      const { kind, collectionId, seqno, commit } = entry;
      if (
        kind === RecordKind.Abort ||
        isBareTombstone(entry) ||
        !this.#collectionIds.has(collectionId)
      ) {
        // No older record of its key is kept, so it can go as if it had been purged.
        segment.purgeSeqno = Math.max(segment.purgeSeqno, seqno);
        if (isBareTombstone(entry)) segment.purgeCommit = Math.max(segment.purgeCommit, commit);
        segment.compactedSeqno = segment.summary.highSeqno;
        this.result.damage.push(place);
      } else {
        const { headerLength, headLength } = store.header;
        const key = hasHead ? store.head.toString('utf8', headerLength, headLength) : undefined;
        this.result.loss ??= { ...place, collectionId, key };
      }
      return undefined;
    }
  }
}

/** Makes the backup's segment the start of the new one, unless a record of it is damaged. */
function keepIfIntact({ backup, segment }: Sides, entries: HeldEntry[]): boolean {
  const { id, length, indexLength } = backup.segment;
  const kept = { ...segment, id, length, indexLength, summary: { ...segment.summary } };
  for (const entry of entries) {
    if (unlessDamaged(() => read(backup, entry)) === undefined) return false;
    count(kept, entry, backup.header.isApart);
  }
  Object.assign(segment, kept);
  return true;
}

function read(records: HeldRecords, entry: HeldEntry): Buffer {
  records.readHead(entry);
  return records.readValue(entry);
}

function count(segment: Segment, entry: IndexEntry, isApart: boolean): void {
  addToSummary(segment.summary, alone(entry));
  if (isApart) segment.apartBytes += entry.weight;
}

/** Their lengths differ if only one has its value apart. */
function looksTheSame(a: IndexEntry, b: IndexEntry): boolean {
  return (
    a.commit === b.commit &&
    a.kind === b.kind &&
    a.collectionId === b.collectionId &&
    a.hash === b.hash &&
    a.weight === b.weight &&
    a.expiry === b.expiry
  );
}

function unlessDamaged<Result>(action: () => Result): Result | undefined {
  try {
    return action();
  } catch (error) {
    return ignoreDamage(error);
  }
}

function ignoreDamage(error: unknown): undefined {
  if (error instanceof CorruptionError || errnoOf(error) === 'EIO') return undefined;
  throw error;
}
