/**
 * Reads all segments side by side, in commit order. When its files have a new segment in the place
 * of one that it was reading, the merge finds its place in the new one.
 */
import type { StoredRecord } from '../read/stored-record.js';
import { FILE_HEADER_BYTES } from '../../../format/file-header.js';
import type { Segment } from '../../../format/manifest.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { SeekResult } from '../../../wal/segments/commit-seek.js';
import { follows } from '../../../wal/segments/segment-reader.js';
import type { HistoryFiles } from './history-files.js';
import type { RecordWindow } from './record-window.js';
import type { Stretch } from './stretch.js';
import type { KeyedPlace } from '../../../wal/folder/store-files.js';
import type { Runtime } from '../../runtime/runtime.js';

/** Shared among the vBuckets. */
const WINDOWS_BYTES: number = 8 * 1024 * 1024;
const WINDOW_BYTES_MAX: number = 128 * 1024;

/** One segment's next record. */
interface Lane {
  commit: number;
  record: StoredRecord;
  vbucket: number;
  segment: Segment;
  window: RecordWindow;
}

export class SegmentMerge {
  /** Every segment has its vBucket's history up to this commit number. */
  readonly through: number;
  readonly #runtime: Runtime;
  readonly #place: KeyedPlace;
  readonly #files: HistoryFiles;
  /** A binary heap, with the lowest commit number first. */
  readonly #lanes: Lane[] = [];
  /** No record can be given out until these have a lane, or are known to need none. */
  #unplaced: number[];

  constructor(runtime: Runtime, place: KeyedPlace, files: HistoryFiles) {
    const { segments, checkpointedCommit } = files.version;
    this.#runtime = runtime;
    this.#place = place;
    this.#files = files;
    this.through = checkpointedCommit;
    this.#unplaced = [...segments.keys()].filter((vbucket) => segments[vbucket]!.id !== 0);
  }

  get needsPlacing(): boolean {
    return this.#unplaced.length > 0;
  }

  async place(afterCommit: number): Promise<void> {
    const [runtime, place] = [this.#runtime, this.#place];
    const vbuckets = this.#unplaced;
    const sources = vbuckets.map((vbucket) => ({
      vbucket,
      segment: this.#files.version.segments[vbucket]!,
    }));
    const results: SeekResult[] =
      afterCommit === 0
        ? sources.map(() => FILE_HEADER_BYTES)
        : await runtime.runJob('seekCommit', { place, sources, afterCommit });
    this.#unplaced = [];
    for (const [index, vbucket] of vbuckets.entries()) {
      const pause = runtime.pacer.pause();
      if (pause !== undefined) await pause;
      const { segment } = sources[index]!;
      if (this.#isReplaced({ vbucket, segment })) this.#unplaced.push(vbucket);
      else this.#addLane(vbucket, segment, results[index]!);
    }
    // A sorted array is a heap.
    this.#lanes.sort((a, b) => a.commit - b.commit);
  }

  fill(stretch: Stretch, through: number): void {
    const lanes = this.#lanes;
    const end = Math.min(through, this.through);
    while (!stretch.isFull) {
      const lane = lanes[0];
      if (lane === undefined || lane.commit > end) return void (stretch.through = end);
      if (this.#isReplaced(lane)) return this.#dropReplacedLanes();
      const { record, vbucket, segment } = lane;
      stretch.offer(record, this.#files.segmentReaderOf(vbucket), this.#files);
      const offset = record.offset + record.length;
      if (offset < segment.length) {
        lane.record = this.#read(lane, offset, record.seqno);
        lane.commit = lane.record.commit;
        this.#siftDown(lane);
      } else {
        const last = lanes.pop()!;
        if (last !== lane) this.#siftDown(last);
      }
    }
  }

  #addLane(vbucket: number, segment: Segment, start: SeekResult): void {
    if (typeof start !== 'number')
      throw new CorruptionError(start.file, start.offset, start.reason);
    if (start >= segment.length) return;
    const share = Math.floor(WINDOWS_BYTES / this.#files.version.segments.length);
    const window = this.#files.newWindow(Math.min(WINDOW_BYTES_MAX, share));
    const record = this.#read({ vbucket, segment, window }, start, 0);
    this.#lanes.push({ commit: record.commit, record, vbucket, segment, window });
  }

  #read(
    { vbucket, segment, window }: Omit<Lane, 'commit' | 'record'>,
    offset: number,
    previousSeqno: number,
  ): StoredRecord {
    const record = window.recordAt(this.#files.segmentReaderOf(vbucket), offset, segment.length);
    if (follows(record, previousSeqno, vbucket, segment, offset)) return record;
    throw record.damage('another record is in its place');
  }

  #dropReplacedLanes(): void {
    const lanes = this.#lanes.splice(0);
    this.#unplaced = lanes.filter((lane) => this.#isReplaced(lane)).map(({ vbucket }) => vbucket);
    this.#lanes.push(...lanes.filter((lane) => !this.#isReplaced(lane)));
  }

  /** Puts `lane` in the place of the heap's first. */
  #siftDown(lane: Lane): void {
    const lanes = this.#lanes;
    let at = 0;
    for (let child = 1; child < lanes.length; child = 2 * at + 1) {
      if (child + 1 < lanes.length && lanes[child + 1]!.commit < lanes[child]!.commit) child++;
      if (lane.commit <= lanes[child]!.commit) break;
      lanes[at] = lanes[child]!;
      at = child;
    }
    lanes[at] = lane;
  }

  #isReplaced({ vbucket, segment }: Pick<Lane, 'vbucket' | 'segment'>): boolean {
    return this.#files.version.segments[vbucket]!.id !== segment.id;
  }
}
