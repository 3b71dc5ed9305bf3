/** Reads the two maps of a value file, with or without a manifest to say how long they are. */
import { FILE_HEADER_BYTES, saltOf } from '../../format/file-header.js';
import type { ValueFile } from '../../format/manifest.js';
import { LARGE_VALUE_BYTES_MIN } from '../../format/record.js';
import { ValueMap, valueMapBytes } from '../../format/value-map.js';
import type { StoreFile } from '../../wal/folder/store-files.js';
import { type Disk, readFullyAsync } from '../../wal/io/disk.js';

/** A file that has been cut short holds fewer values than its first map lists. A generation of 64 MiB has no more. */
const COUNT_TRIED_MIN: number = 32 * 1024;

export interface MapCopy {
  offset: number;
  /** Undefined if this copy is damaged. */
  map: ValueMap | undefined;
}

export async function readValueMaps(
  disk: Disk,
  fd: number,
  file: StoreFile,
  listed: Pick<ValueFile, 'count' | 'length'> | undefined,
): Promise<[MapCopy, MapCopy]> {
  const size = disk.size(fd);
  const length = listed?.length ?? size;
  const countMax =
    listed?.count ?? Math.max(COUNT_TRIED_MIN, Math.floor(size / LARGE_VALUE_BYTES_MIN));
  const bytesMax = Math.min(size, valueMapBytes(countMax));
  const read = (offset: number): Promise<Buffer> =>
    readFullyAsync(disk, fd, Buffer.allocUnsafe(bytesMax), offset);
  const first = await read(FILE_HEADER_BYTES);
  const last = await read(Math.max(0, length - bytesMax));
  const salt = saltOf(file);
  const copiesOf = (count: number): [MapCopy, MapCopy] => {
    const bytes = valueMapBytes(count);
    return [
      { offset: FILE_HEADER_BYTES, map: ValueMap.decode(first.subarray(0, bytes), salt) },
      {
        offset: Math.max(0, length - bytes),
        map: ValueMap.decode(last.subarray(Math.max(0, bytesMax - bytes)), salt),
      },
    ];
  };
  if (listed !== undefined) return copiesOf(listed.count);
  const guesses = ValueMap.likelyCounts(first, last, length, salt).map(copiesOf);
  return guesses.find((copies) => copies.some(({ map }) => map !== undefined)) ?? copiesOf(0);
}
