/** Finds a large value again, when damage to a record's head has taken the pointer to it. */
import { FILE_HEADER_BYTES, saltOf } from '../../format/file-header.js';
import type { ValueFile } from '../../format/manifest.js';
import { ValueMap, valueMapBytes } from '../../format/value-map.js';
import { type StorePlace, valueFile } from '../folder/store-files.js';
import { type Disk, readFile } from '../io/disk.js';
import type { Pointer } from './value-files.js';

export interface ValueSearch {
  place: StorePlace;
  listed: ValueFile;
  key: Uint8Array;
  value: Uint8Array;
}

/** If the file has the same bytes twice, either will do. */
export async function searchValue(
  disk: Disk,
  { place, listed, key, value }: ValueSearch,
): Promise<Pointer | undefined> {
  const file = valueFile(place, listed);
  const bytes = await readFile(disk, file.path, listed.length);
  if (bytes === undefined) return undefined;
  const valueGeneration = listed.generation;
  if (listed.id === 0) {
    // In a generation of the log, a value follows its key.
    const keyAt = bytes.indexOf(Buffer.concat([key, value]));
    return keyAt === -1 ? undefined : { valueGeneration, valuePosition: keyAt + key.length };
  }
  const mapBytes = valueMapBytes(listed.count);
  const mapAt = (at: number): ValueMap | undefined =>
    ValueMap.decode(bytes.subarray(at, at + mapBytes), saltOf(file));
  const map = mapAt(FILE_HEADER_BYTES) ?? mapAt(listed.length - mapBytes);
  for (const { origin, offset, length } of map?.values() ?? []) {
    if (bytes.subarray(offset, offset + length).equals(value))
      return { valueGeneration, valuePosition: origin };
  }
  return undefined;
}
