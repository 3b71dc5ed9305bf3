/** Reads the large values that checkpoints have left in the log's generations. */
import { FILE_HEADER_BYTES, saltOf } from '../../format/file-header.js';
import type { ValueFile } from '../../format/manifest.js';
import type { RecordHeader } from '../../format/record.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { ValueMap, valueMapBytes } from '../../format/value-map.js';
import { logFile, type StorePlace, valueFile } from '../folder/store-files.js';
import { systemClock } from '../io/clock.js';
import {
  CachedFile,
  DescriptorCache,
  type FilePlace,
  type FileReaders,
} from '../io/descriptor-cache.js';
import { type Disk, errnoOf } from '../io/disk.js';

const JOB_DESCRIPTORS: number = 8;

export type Pointer = Pick<RecordHeader, 'valueGeneration' | 'valuePosition'>;

/** Each call is given the value files of the version whose segment has the record. */
export class ValueFiles {
  readonly #readers: FileReaders;
  readonly #place: StorePlace;
  readonly #opened: Map<ValueFile, { file: CachedFile; map: ValueMap | undefined }> = new Map();
  #expected: readonly ValueFile[] = [];

  /** For a job, which has no share in the descriptors of open stores. */
  static async use<Result>(
    disk: Disk,
    place: StorePlace,
    work: (values: ValueFiles) => Promise<Result>,
  ): Promise<Result> {
    const values = new ValueFiles(
      { disk, descriptors: new DescriptorCache(systemClock, JOB_DESCRIPTORS) },
      place,
    );
    try {
      return await work(values);
    } finally {
      values.keepOnly([]);
    }
  }

  constructor(readers: FileReaders, place: StorePlace) {
    this.#readers = readers;
    this.#place = place;
  }

  /** The first call for a file that has been rewritten reads its map. */
  locate(files: readonly ValueFile[], { valueGeneration, valuePosition }: Pointer): FilePlace {
    const listed = find(files, valueGeneration) ?? find(this.#expected, valueGeneration);
    if (listed === undefined) {
      throw new CorruptionError(
        logFile(this.#place, valueGeneration).path,
        valuePosition,
        'the manifest lists no such value',
      );
    }
    let opened = this.#opened.get(listed);
    if (opened === undefined) {
      const file = new CachedFile(this.#readers, valueFile(this.#place, listed).path);
      this.#opened.set(listed, (opened = { file, map: undefined }));
    }
    const { file } = opened;
    if (listed.id === 0) return { file, position: valuePosition };
    const position = (opened.map ??= this.#readMap(listed, file)).offsetOf(valuePosition);
    if (position === undefined)
      throw new CorruptionError(file.path, FILE_HEADER_BYTES, 'the file lacks a value');
    return { file, position };
  }

  /** Unless `isChecked`, damage is no error: what cannot be read is given as zeros, which fail the checksum. */
  read(files: readonly ValueFile[], record: RecordHeader, isChecked: boolean): Buffer {
    const value = Buffer.allocUnsafe(record.valueLength);
    try {
      const { file, position } = this.locate(files, record);
      value.fill(0, file.read(value, 0, value.length, position));
      if (isChecked && !record.matchesValue(value, 0))
        throw new CorruptionError(file.path, position, 'bad value checksum');
      return value;
    } catch (error) {
      if (isChecked || !(error instanceof CorruptionError)) throw error;
      return value.fill(0);
    }
  }

  /** Files that the next version will list, and that records point at already. */
  expect(files: readonly ValueFile[]): void {
    this.#expected = files;
  }

  /** Lets go of the descriptors and the maps of all others. */
  keepOnly(files: readonly ValueFile[]): void {
    for (const [listed, { file }] of this.#opened) {
      if (find(files, listed.generation) === listed) continue;
      file.close();
      this.#opened.delete(listed);
    }
  }

  #readMap(listed: ValueFile, file: CachedFile): ValueMap {
    const bytes = Buffer.allocUnsafe(valueMapBytes(listed.count));
    let readFailure: unknown;
    for (const position of [FILE_HEADER_BYTES, Math.max(0, listed.length - bytes.length)]) {
      try {
        const read = bytes.subarray(0, file.read(bytes, 0, bytes.length, position));
        const map = ValueMap.decode(read, saltOf(valueFile(this.#place, listed)));
        if (map !== undefined) return map;
      } catch (error) {
        if (errnoOf(error) !== 'EIO') throw error;
        readFailure = error;
      }
    }
    // The copy that could not be read may be whole, and a later call may get it.
    if (readFailure !== undefined) throw readFailure;
    throw new CorruptionError(
      file.path,
      FILE_HEADER_BYTES,
      'neither copy of the map of values can be read',
    );
  }
}

function find(files: readonly ValueFile[], generation: number): ValueFile | undefined {
  let low = 0;
  let high = files.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (files[middle]!.generation < generation) low = middle + 1;
    else high = middle;
  }
  return files[low]?.generation === generation ? files[low] : undefined;
}
