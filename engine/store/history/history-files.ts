/**
 * Where a reader of the history finds its records: in the store's files as they are at each moment,
 * or as they stood when they were pinned.
 *
 * A feed that has an end needs the pin. Compaction drops a revision once its key has a later one,
 * which may lie past the feed's end, so a feed that read the new segment would miss that key.
 */
import { ValueFiles } from '../../../wal/values/value-files.js';
import type { Decoding, StoredRecord } from '../read/stored-record.js';
import { FileKind } from '../../../format/file-header.js';
import { DiskFullError } from '../../../format/storage-errors.js';
import type { CommitPositions } from '../../../wal/commit-positions.js';
import { segmentFile } from '../../../wal/folder/store-files.js';
import { CachedFile, type FilePlace } from '../../../wal/io/descriptor-cache.js';
import type { Generation, LogFiles } from '../../../wal/log-files.js';
import type { Version } from '../../../wal/manifest/version.js';
import type { Pin, Versions } from '../../../wal/manifest/versions.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { StoreEvents } from '../events.js';
import type { Mending } from '../keys/mending.js';
import type { VBucket } from '../keys/vbucket.js';
import { RecordWindow } from './record-window.js';

export interface HistoryFilesDeps {
  runtime: Runtime;
  events: StoreEvents;
  versions: Versions;
  vbuckets: readonly VBucket[];
  logFiles: LogFiles;
  commits: CommitPositions;
  values: ValueFiles;
  decoding: Decoding;
  mending: Mending;
  /** Has the files removed that only a released pin was keeping. */
  onUnpinned(): void;
}

interface Pinned {
  pin: Pin;
  generations: readonly Generation[];
  positionOf(commit: number): number;
  stopListening(): void;
}

export class HistoryFiles {
  readonly #deps: HistoryFilesDeps;
  /** For pinned segments that compaction has replaced. */
  readonly #readers: Map<number, CachedFile> = new Map();
  /** For the value files of a pinned version. */
  #values: ValueFiles | undefined;
  #pinned: Pinned | undefined;
  /** Set once the pin is released. Any later read throws it. */
  #end: Error | undefined;

  constructor(deps: HistoryFilesDeps) {
    this.#deps = deps;
  }

  get mending(): Mending {
    return this.#deps.mending;
  }

  /** Its segments have the history up to `checkpointedCommit`, and the log has the rest. */
  get version(): Version {
    if (this.#end !== undefined) throw this.#end;
    return this.#pinned?.pin.version ?? this.#deps.versions.current;
  }

  /** Keeps the history after commit number `after`, until `release`, the signal or `close()`. */
  pin(after: number, signal: AbortSignal | undefined): void {
    const { versions, logFiles, commits, events } = this.#deps;
    const generations = logFiles.generations.filter(({ lastCommit }) => lastCommit > after);
    const needsSegments = after < versions.current.checkpointedCommit;
    const pin = versions.pin(
      ({ kind, path, holdsValues }) =>
        kind === FileKind.Segment || holdsValues
          ? needsSegments
          : generations.some(({ file }) => file.path === path),
      () => {
        const message = `the disk that holds ${versions.place.folder} needed the room of the files that this feed was reading: go on with a new feed from its cursor`;
        this.#unpin(new DiskFullError(message));
      },
    );
    const stopHearingOfClose = events.on('closing', this.release);
    signal?.addEventListener('abort', this.release);
    const stopListening = (): void => {
      stopHearingOfClose();
      signal?.removeEventListener('abort', this.release);
    };
    this.#pinned = { pin, generations, positionOf: commits.snapshot(), stopListening };
  }

  readonly release = (): void => this.#unpin(new Error('the feed has ended'));

  /** Good only until the next `await`. */
  segmentReaderOf(vbucket: number): CachedFile {
    const { runtime, versions, vbuckets } = this.#deps;
    const { id } = this.version.segments[vbucket]!;
    if (id === vbuckets[vbucket]!.segment.id) return vbuckets[vbucket]!.segmentReader;
    if (!this.#readers.has(vbucket)) {
      const { path } = segmentFile(versions.place, vbucket, id);
      this.#readers.set(vbucket, new CachedFile(runtime, path));
    }
    return this.#readers.get(vbucket)!;
  }

  newWindow(bytes: number): RecordWindow {
    return new RecordWindow(this.#deps.decoding, bytes);
  }

  /** Where the value is of a record that `file` has. It is good only until the next `await`. */
  placeOfValue(record: StoredRecord, file: CachedFile): FilePlace {
    if (!record.isInValueFile) return { file, position: record.valueOffsetFrom(record.offset) };
    const { runtime, versions, values } = this.#deps;
    const reader =
      this.#pinned === undefined
        ? values
        : (this.#values ??= new ValueFiles(runtime, versions.place));
    return reader.locate(this.version.valueFiles, record);
  }

  /** The record with this commit number, which must be past `checkpointedCommit`, and its file. */
  logRecord(commit: number, window: RecordWindow): [StoredRecord, CachedFile] {
    if (this.#end !== undefined) throw this.#end;
    const position = (this.#pinned ?? this.#deps.commits).positionOf(commit);
    const { generations } = this.#pinned ?? this.#deps.logFiles;
    const generation = generations.findLast(({ start }) => start <= position)!;
    const { reader, length } = generation;
    const record = window.recordAt(reader, generation.offsetOf(position), length);
    if (record.commit !== commit) throw record.damage('another record is in its place');
    return [record, reader];
  }

  #unpin(reason: Error): void {
    if (this.#pinned === undefined || this.#end !== undefined) return;
    this.#end = reason;
    const { pin, generations, stopListening } = this.#pinned;
    stopListening();
    for (const reader of this.#readers.values()) reader.close();
    this.#values?.keepOnly([]);
    for (const generation of generations) {
      if (!this.#deps.logFiles.generations.includes(generation)) generation.reader.close();
    }
    pin.release();
    this.#deps.onUnpinned();
  }
}
