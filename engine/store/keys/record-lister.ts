/** Lists the headers and keys of a vBucket's records, in order. Neither list may move meanwhile. */
import type { Segment } from '../../../format/manifest.js';
import {
  decodeRecordHeader,
  RECORD_HEAD_BYTES_MAX,
  RECORD_HEADER_BYTES,
  RecordHeader,
} from '../../../format/record.js';
import type { RecordVisitor } from '../../../format/seqno-index.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { StorePlace } from '../../../wal/folder/store-files.js';
import type { Disk } from '../../../wal/io/disk.js';
import { listSegment } from '../../../wal/segments/segment-reader.js';
import type { Pacer } from '../../../wal/tasks/pacer.js';
import type { VBucket } from './vbucket.js';

export class RecordLister {
  readonly #source: { disk: Disk; pacer: Pacer; place: StorePlace };

  constructor(disk: Disk, pacer: Pacer, place: StorePlace) {
    this.#source = { disk, pacer, place };
  }

  /** Gives false if the seqno index could not be used, so that the segment itself had to be read. */
  async segment(vbucket: number, segment: Segment, visit: RecordVisitor): Promise<boolean> {
    return segment.id === 0 || listSegment({ ...this.#source, vbucket, segment }, visit);
  }

  /**
   * Visits the records in the log, with their shifted offsets. `done` is called in the tick of the
   * last one, since a replica's records go on arriving meanwhile.
   */
  async tail(vbucket: VBucket, visit: RecordVisitor, done?: () => void): Promise<void> {
    const { tail } = vbucket;
    const record = new RecordHeader();
    const head = Buffer.allocUnsafe(RECORD_HEAD_BYTES_MAX);
    let offset = vbucket.checkpointedEnd;
    for (let index = 0; index < tail.count; index++) {
      const { file, position } = vbucket.locateInLog(tail.positionAt(index));
      head.fill(0, file.read(head, 0, head.length, position));
      const isIntact =
        decodeRecordHeader(head, 0, record) &&
        record.vbucket === vbucket.id &&
        record.seqno === tail.seqnoAt(index);
      if (!isIntact) throw new CorruptionError(file.path, position, 'bad record header');
      visit(record, head, RECORD_HEADER_BYTES, offset);
      offset += record.length;
      const pause = this.#source.pacer.pause();
      if (pause !== undefined) await pause;
    }
    done?.();
  }
}
