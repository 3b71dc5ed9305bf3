import type { Manifest } from '../../format/manifest.js';
import {
  indexFile,
  logFile,
  runFile,
  segmentFile,
  type StoreFile,
  type StorePlace,
  valueFile,
} from '../folder/store-files.js';
import type { FileCopy } from '../io/file-copy.js';
import { wholeFile } from '../io/runs.js';

/**
 * The copies that take a store's data files from one folder to another, each up to its listed length.
 * The log comes first, since a checkpoint will soon want to remove it.
 */
export function copiesOf(manifest: Manifest, from: string, to: string): FileCopy[] {
  const { storeId } = manifest;
  const copyOf = (fileIn: (place: StorePlace) => StoreFile, length: number): FileCopy => ({
    source: fileIn({ folder: from, storeId }).path,
    target: fileIn({ folder: to, storeId }).path,
    runs: wholeFile(length),
    length,
  });
  return [
    ...manifest.logs.map(({ generation, length }) =>
      copyOf((place) => logFile(place, generation), length),
    ),
    ...manifest.runs.map(({ id, length }) => ({
      ...copyOf((place) => runFile(place, id), length),
      isDerived: true,
    })),
    ...manifest.valueFiles.map((listed) =>
      copyOf((place) => valueFile(place, listed), listed.length),
    ),
    ...manifest.segments.flatMap(({ id, length, indexLength }, vbucket) =>
      id === 0
        ? []
        : [
            copyOf((place) => segmentFile(place, vbucket, id), length),
            { ...copyOf((place) => indexFile(place, vbucket, id), indexLength), isDerived: true },
          ],
    ),
  ];
}
