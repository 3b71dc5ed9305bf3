/** A store's records in commit order, and how far they go: all that the feed and replicas read. */
import type { StoredRecord } from '../read/stored-record.js';
import type { CasParts } from '../../../format/cas.js';
import { readRecordHeader, wholeRecord } from '../../../format/record.js';
import type { CachedFile } from '../../../wal/io/descriptor-cache.js';
import type { Version } from '../../../wal/manifest/version.js';
import { History } from './history.js';
import { HistoryFiles, type HistoryFilesDeps } from './history-files.js';
import { SegmentSnapshot } from './segment-snapshot.js';

interface LogProgress {
  readonly hasBegun: boolean;
  readonly shownCommit: number;
  readonly flusher: { durableCommit: number; durablePosition: number; flush(): Promise<void> };
}

interface LogFollowerDeps extends HistoryFilesDeps {
  path: LogProgress;
  casClock: CasParts;
  /** Moves everything written so far into the segments. */
  checkpoint(): Promise<void>;
}

export class LogFollower {
  readonly #deps: LogFollowerDeps;

  constructor(deps: LogFollowerDeps) {
    this.#deps = deps;
  }

  get version(): Version {
    return this.#deps.versions.current;
  }

  /** Of the last record that has reached the operating system. */
  get lastCommit(): number {
    return this.#deps.commits.lastCommit;
  }

  /** Readers see every record up to this one. */
  get shownCommit(): number {
    return this.#deps.path.shownCommit;
  }

  get durableCommit(): number {
    return this.#deps.path.flusher.durableCommit;
  }

  /** Whether the log is open for appending. After a crash, that starts a new branch of history. */
  get hasBegun(): boolean {
    return this.#deps.path.hasBegun;
  }

  /** Resolves once everything that this process has written is synced. */
  async flush(): Promise<void> {
    if (this.hasBegun) await this.#deps.path.flusher.flush();
  }

  /** Each vBucket's last seqno that has got this far. */
  seqnos(stage: 'written' | 'published' | 'synced'): number[] {
    const { vbuckets, path } = this.#deps;
    if (stage === 'published') return vbuckets.map(({ summary }) => summary.highSeqno);
    const position = stage === 'synced' ? path.flusher.durablePosition : Infinity;
    return vbuckets.map((vbucket) => vbucket.seqnoBefore(position));
  }

  /** Reads from any commit number on. It holds no file unless its `files` are pinned. */
  history(): History {
    const { runtime, versions } = this.#deps;
    return new History(runtime, versions.place, new HistoryFiles(this.#deps));
  }

  /**
   * Gives a function that reads a record that is past the last checkpoint. The record is whole, except
   * that one which borrows its value is left so if `mayBorrow` agrees.
   */
  logReader(
    windowBytes: number,
    mayBorrow: (record: StoredRecord) => boolean,
  ): (commit: number) => StoredRecord {
    const files = new HistoryFiles(this.#deps);
    const window = files.newWindow(windowBytes);
    return (commit) => {
      const [record, file] = files.logRecord(commit, window);
      if (record.isWhole) return record;
      if (record.isBorrowing) return mayBorrow(record) ? record : withBorrowedValue(record, file);
      record.placeHead(Buffer.allocUnsafe(record.length), 0, record.length);
      if (file.read(record.bytes, 0, record.length, record.offset) === record.length) return record;
      throw record.damage('the file is cut short');
    };
  }

  /** How far a copy at these seqnos, none of them before the last checkpoint, surely has the log. */
  commitCoveredBy(seqnos: readonly number[]): number {
    const { vbuckets, commits } = this.#deps;
    const lacking = vbuckets
      .filter((vbucket) => seqnos[vbucket.id]! < vbucket.seqnoBefore(Infinity))
      .map((vbucket) => vbucket.logPositionOf(seqnos[vbucket.id]! + 1));
    const position = Math.min(...lacking);
    // Past the version's claim there may be a catalog record that the present catalog lacks.
    let { checkpointedCommit: commit } = this.version;
    while (commit < this.version.durableCommit && commits.positionOf(commit + 1) < position)
      commit++;
    return commit;
  }

  /** The caller must release it. */
  async snapshot(commonSeqnos: readonly number[]): Promise<SegmentSnapshot> {
    const { runtime, versions, casClock, checkpoint } = this.#deps;
    // So that the snapshot is nowhere older than the other copy, and takes no write away from it.
    await checkpoint();
    return new SegmentSnapshot(runtime, versions, commonSeqnos, casClock);
  }
}

/** The value is not checked. */
function withBorrowedValue(record: StoredRecord, file: CachedFile): StoredRecord {
  const value = Buffer.allocUnsafe(record.valueLength);
  if (file.read(value, 0, value.length, record.valueOffsetFrom(record.offset)) < value.length)
    throw record.damage('the file is cut short');
  const whole = wholeRecord(record, record.bytes.subarray(record.keyAt), value);
  readRecordHeader(whole, 0, record);
  record.placeHead(whole, 0, whole.length);
  return record;
}
