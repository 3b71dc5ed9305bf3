import { FILE_HEADER_BYTES } from '../../format/file-header.js';
import type { StoreFile } from '../../wal/folder/store-files.js';
import type { Disk } from '../../wal/io/disk.js';
import type { Item } from './item.js';
import { type MapCopy, readValueMaps } from './value-maps.js';

/** A value's checksum is in its record, so only the maps can be checked here. */
export async function* valueItems(disk: Disk, fd: number, file: StoreFile): AsyncGenerator<Item> {
  const size = disk.size(fd);
  const [first, second] = await readValueMaps(disk, fd, file, undefined);
  const map = first.map ?? second.map;
  if (map === undefined) {
    if (size > FILE_HEADER_BYTES)
      yield { offset: FILE_HEADER_BYTES, type: 'unreadable', bytes: size - FILE_HEADER_BYTES };
    return;
  }
  const values = [...map.values()];
  const mapItem = (offset: number, copy: MapCopy): Item => {
    const fault = copy.map === undefined ? 'bad map of values' : undefined;
    return { offset, type: 'map', values: values.length, fault };
  };
  yield mapItem(first.offset, first);
  let end = second.offset;
  for (const { origin, offset, length } of values) {
    end = offset + length;
    yield {
      offset,
      type: 'value',
      origin,
      bytes: length,
      fault: end > size ? 'the file is cut short' : undefined,
    };
  }
  yield mapItem(end, second);
}
