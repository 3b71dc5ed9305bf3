/** Finds and checks a record by its seqno, whether it is current or superseded, in the log or in a segment. */
import { correctedHead } from '../../../format/head-correction.js';
import {
  decodeRecordHeader,
  isPrepare,
  RECORD_HEAD_BYTES_MAX,
  RecordHeader,
  wholeRecord,
  writeHead,
} from '../../../format/record.js';
import { type IndexBlock, IndexEntry, Trait } from '../../../format/seqno-index.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { readPart } from '../../../wal/io/file-patch.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { listSegment } from '../../../wal/segments/segment-reader.js';
import type { Pointer, ValueFiles } from '../../../wal/values/value-files.js';
import type { Runtime } from '../../runtime/runtime.js';
import { UNKNOWN_KIND } from '../keys/log-tail.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import type { VBucket } from '../keys/vbucket.js';

export interface StoredRevisionsDeps {
  runtime: Runtime;
  versions: Versions;
  loader: LookupLoader;
  values: ValueFiles;
}

export interface Spot {
  path: string;
  position: number;
}

export interface Head {
  header: RecordHeader;
  key: Buffer;
}

/** Where a record is. It holds only within the turn of the loader in which it was found. */
export interface Listed extends Spot {
  vbucket: VBucket;
  /** Of a record in the log it lacks the commit number, and if its kind is unknown, all but the length. */
  entry: IndexEntry;
  /** Undefined for a record in the segment. */
  tailIndex: number | undefined;
}

/** The intact head at the start of `bytes`, if there is one. */
export function headIn(bytes: Buffer): Head | undefined {
  const header = new RecordHeader();
  if (!decodeRecordHeader(bytes, 0, header)) return undefined;
  return { header, key: bytes.subarray(header.headerLength, header.headLength) };
}

/** It also sets the header's lengths. */
export function encodeHead({ header, key }: Head): Buffer {
  const bytes = Buffer.allocUnsafe(RECORD_HEAD_BYTES_MAX);
  return bytes.subarray(0, writeHead(header, key, 0, bytes, 0));
}

/** No two writes share a CAS, so such records have the same value whatever their copies' histories. */
export function isSameWrite(a: Head, b: Head): boolean {
  const fields = [
    'collectionId',
    'casSeconds',
    'casNanos',
    'rev',
    'valueLength',
    'valueChecksum',
  ] as const;
  return a.key.equals(b.key) && fields.every((field) => a.header[field] === b.header[field]);
}

export class StoredRevisions {
  readonly #deps: StoredRevisionsDeps;

  constructor(deps: StoredRevisionsDeps) {
    this.#deps = deps;
  }

  /** Calls `use` in a turn. It is given no record if a compaction has dropped it, or it is yet to come. */
  withSeqno<Result>(
    vbucket: VBucket,
    seqno: number,
    use: (listed: Listed | undefined) => Result,
  ): Promise<Result> {
    return this.#deps.loader.turns.run(async () => {
      const tailIndex = seqno - vbucket.segment.summary.highSeqno - 1;
      if (tailIndex >= vbucket.tail.count) return use(undefined);
      if (tailIndex >= 0) return use(this.inTail(vbucket, tailIndex));
      const entry = await this.#search(
        vbucket,
        (block) => block.lastSeqno >= seqno,
        (each) => each.seqno === seqno,
      );
      return use(entry && listedAt(vbucket, entry, undefined));
    });
  }

  /** Of the record that starts at this offset of the segment, unless that has been replaced. */
  seqnoAt(vbucket: VBucket, segmentId: number, offset: number): Promise<number | undefined> {
    return this.#deps.loader.turns.run(async () => {
      if (vbucket.segment.id !== segmentId) return undefined;
      const entry = await this.#search(
        vbucket,
        (block) => block.endOffset > offset,
        (each) => each.offset === offset,
      );
      return entry?.seqno;
    });
  }

  /** An intact record of the same write as `head`: itself, its prepare or its commit, under any seqno. */
  sameWriteAs(vbucket: VBucket, head: Head): Promise<Buffer | undefined> {
    const { loader } = this.#deps;
    const { hash, weight } = new IndexEntry().describe(head.header, head.key, 0, loader.seed);
    const isLike = (entry: IndexEntry): boolean => entry.hash === hash && entry.weight === weight;
    return loader.turns.run(async () => {
      const likely: Listed[] = [];
      await listSegment(loader.sourceOf(vbucket), (entry) => {
        if (isLike(entry))
          likely.push(listedAt(vbucket, Object.assign(new IndexEntry(), entry), undefined));
      });
      for (let index = 0; index < vbucket.tail.count; index++) {
        if (isLike(vbucket.tailEntry(index))) likely.push(this.inTail(vbucket, index));
      }
      for (const listed of likely) {
        const own = this.headOf(listed);
        const read = own && isSameWrite(own, head) ? this.read(listed) : undefined;
        if (Buffer.isBuffer(read)) return read;
        await this.#deps.runtime.pacer.pause();
      }
      return undefined;
    });
  }

  inTail(vbucket: VBucket, index: number): Listed {
    return listedAt(vbucket, Object.assign(new IndexEntry(), vbucket.tailEntry(index)), index);
  }

  /** For a commit in the log that borrows its value: the seqno of its prepare, if that one's head is damaged. */
  damagedLenderOf({ vbucket, entry, tailIndex = 0 }: Listed): number | undefined {
    if (entry.kind === UNKNOWN_KIND || (entry.traits & Trait.Apart) === 0) return undefined;
    for (let index = tailIndex - 1; index >= 0; index--) {
      const { kind, hash, seqno } = vbucket.tailEntry(index);
      if (isPrepare(kind) && hash === entry.hash)
        return this.headOf(this.inTail(vbucket, index)) === undefined ? seqno : undefined;
    }
    return undefined;
  }

  /** Undefined unless the head is intact, and is the one that is listed. */
  headOf(listed: Listed): Head | undefined {
    const { path, position, entry } = listed;
    if (entry.kind === UNKNOWN_KIND) return undefined;
    const head = headIn(readPart(this.#deps.runtime.disk, path, position, RECORD_HEAD_BYTES_MAX));
    return head && this.isListedAs(listed, head) ? head : undefined;
  }

  /** For a damaged head in the log: what was written there, if only one byte differs. */
  correctedHeadOf(listed: Listed): Buffer | undefined {
    const { path, position, entry, tailIndex } = listed;
    if (tailIndex === undefined || entry.kind === UNKNOWN_KIND) return undefined;
    const stored = readPart(this.#deps.runtime.disk, path, position, RECORD_HEAD_BYTES_MAX);
    return correctedHead(stored, (header, key) => this.isListedAs(listed, { header, key }));
  }

  /** It compares what is the same on every copy. */
  isListedAs({ vbucket, entry }: Listed, { header, key }: Head): boolean {
    if (header.vbucket !== vbucket.id || header.seqno !== entry.seqno) return false;
    if (entry.kind === UNKNOWN_KIND) return true;
    const found = new IndexEntry().describe(header, key, 0, this.#deps.loader.seed);
    return entry.agreesWith(Object.assign(found, { length: entry.length, commit: entry.commit }));
  }

  /** Throws a CorruptionError if a value file's maps are lost. */
  spotOfValue({ path, position }: Spot, header: RecordHeader): Spot {
    if (header.isInValueFile) return this.spotOf(header);
    return { path, position: header.valueOffsetFrom(position) };
  }

  spotOf(pointer: Pointer): Spot {
    const { values, versions } = this.#deps;
    const { file, position } = values.locate(versions.current.valueFiles, pointer);
    return { path: file.path, position };
  }

  /** The record with its own value, or else what is wrong with it. */
  read(listed: Listed): Buffer | CorruptionError {
    const head = this.headOf(listed);
    if (head === undefined)
      return new CorruptionError(listed.path, listed.position, 'bad record header');
    const { header, key } = head;
    const spot = this.spotOfValue(listed, header);
    const value = readPart(this.#deps.runtime.disk, spot.path, spot.position, header.valueLength);
    if (header.matchesValue(value, 0)) return wholeRecord(header, key, value);
    const { path, position } = header.isInValueFile ? spot : listed;
    return new CorruptionError(path, position, 'bad value checksum');
  }

  /** Throws a CorruptionError if neither the index nor the heads before it lead to the record. */
  async #search(
    vbucket: VBucket,
    mayHold: (block: IndexBlock) => boolean,
    isWanted: (entry: IndexEntry) => boolean,
  ): Promise<IndexEntry | undefined> {
    let found: IndexEntry | undefined;
    const wantsBlock = (block: IndexBlock): boolean => found === undefined && mayHold(block);
    await listSegment({ ...this.#deps.loader.sourceOf(vbucket), wantsBlock }, (entry) => {
      if (isWanted(entry)) found = Object.assign(new IndexEntry(), entry);
    }).catch((error: unknown) => found ?? Promise.reject(error));
    return found;
  }
}

function listedAt(vbucket: VBucket, entry: IndexEntry, tailIndex: number | undefined): Listed {
  const { file, position } = vbucket.locate(entry.offset);
  return { vbucket, entry, tailIndex, path: file.path, position };
}
