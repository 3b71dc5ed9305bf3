/** Writing a value file that has only some of a generation's large values. */
import { encodeFileHeader, FILE_HEADER_BYTES, saltOf } from '../../format/file-header.js';
import type { ValueFile } from '../../format/manifest.js';
import { encodeValueMap, type ValueList, valueMapBytes } from '../../format/value-map.js';
import { type StorePlace, valueFile } from '../folder/store-files.js';
import type { Disk } from '../io/disk.js';
import { FileAppender } from '../io/file-appender.js';
import type { SyncPipeline } from '../io/sync-pipeline.js';

/** Gathers the places of values, in any order. */
export class ValueListBuilder {
  readonly #lengths: Map<number, number> = new Map();

  add(origin: number, length: number): void {
    this.#lengths.set(origin, length);
  }

  finish(): ValueList {
    const values = new Uint32Array(2 * this.#lengths.size);
    Uint32Array.from(this.#lengths.keys())
      .sort()
      .forEach((origin, index) => values.set([origin, this.#lengths.get(origin)!], 2 * index));
    return values;
  }
}

/** The length of a file that holds just these values. */
export function valueFileBytes(values: ValueList): number {
  const maps = 2 * valueMapBytes(values.length / 2);
  return values.reduce(
    (sum, number, index) => sum + (index % 2) * number,
    FILE_HEADER_BYTES + maps,
  );
}

/** `valueAt` gives each value as it is, damaged or not. The file's name is left to be synced. */
export async function writeValueFile(
  disk: Disk,
  files: SyncPipeline,
  place: StorePlace,
  { generation, id, values }: { generation: number; id: number; values: ValueList },
  valueAt: (origin: number, length: number) => Buffer,
): Promise<ValueFile> {
  const file = valueFile(place, { generation, id });
  const map = encodeValueMap(values, saltOf(file));
  await files.write(file.path, 'replace', (fd) => {
    const appender = new FileAppender(disk, fd, 0);
    appender.add(encodeFileHeader(file));
    appender.add(map);
    for (let index = 0; index < values.length; index += 2)
      appender.add(valueAt(values[index]!, values[index + 1]!));
    appender.add(map);
    appender.flush();
  });
  return {
    generation,
    id,
    length: valueFileBytes(values),
    count: values.length / 2,
    hasOtherRecords: false,
  };
}
