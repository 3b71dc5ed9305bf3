/** The invariants that are about a store's files rather than its answers. */
import { join } from 'node:path';
import { FILE_HEADER_BYTES } from '../../format/file-header.js';
import { SET_ASIDE_NAME } from '../../engine/store/index.js';
import type { Manifest } from '../../format/manifest.js';
import type { EntryVisitor } from '../../format/seqno-index.js';
import { type Disk, unless } from '../../wal/io/disk.js';
import { readManifest } from '../../wal/manifest/manifest-file.js';
import { readIndex, scanEntries } from '../../wal/segments/segment-reader.js';
import {
  CODEBOOKS_NAME,
  indexFile,
  runFile,
  valueFile,
  LOCK_NAME,
  SCRUB_NAME,
  logFile,
  MANIFEST_NAMES,
  segmentFile,
  SEGMENTS_NAME,
} from '../../wal/folder/store-files.js';
import { checkRecords } from './record-checks.js';
import type { StorageCounts } from './storage-counts.js';
import { Violation } from './violation.js';

/** The files that must be synced before a manifest lists them, each with its least length. */
export function vitalFiles(folder: string, manifest: Manifest): Map<string, number> {
  const place = { folder, storeId: manifest.storeId };
  const files = new Map<string, number>();
  for (const { generation, length } of manifest.logs) {
    files.set(logFile(place, generation).path, Math.max(FILE_HEADER_BYTES, length));
  }
  manifest.segments.forEach(({ id, length }, vbucket) => {
    if (id !== 0) files.set(segmentFile(place, vbucket, id).path, length);
  });
  for (const listed of manifest.valueFiles) files.set(valueFile(place, listed).path, listed.length);
  for (const { id, length } of manifest.runs) files.set(runFile(place, id).path, length);
  return files;
}

/** Checks the folder of a store that has been recovered and closed. */
export async function checkFiles(disk: Disk, folder: string, counts: StorageCounts): Promise<void> {
  const { manifest } = await readManifest(disk, folder);
  const place = { folder, storeId: manifest.storeId, hashSeed: manifest.hashSeed };
  const expected = new Set([
    ...vitalFiles(folder, manifest).keys(),
    ...[
      CODEBOOKS_NAME,
      LOCK_NAME,
      SCRUB_NAME,
      SEGMENTS_NAME,
      SET_ASIDE_NAME,
      ...MANIFEST_NAMES,
    ].map((name) => join(folder, name)),
  ]);

  for (const [vbucket, segment] of manifest.segments.entries()) {
    if (segment.id === 0) continue;
    const { path } = indexFile(place, vbucket, segment.id);
    expected.add(path);
    const source = { disk, place, vbucket, segment };
    const indexed: string[] = [];
    const scanned: string[] = [];
    await readIndex(source, listInto(indexed));
    await scanEntries(source, FILE_HEADER_BYTES, listInto(scanned));
    // A power cut may have shortened the index. The engine reads the rest from the segment.
    const wrong = indexed.findIndex((entry, index) => entry !== scanned[index]);
    if (wrong >= 0) {
      const message = `${path} lists ${indexed[wrong]} where its segment has ${scanned[wrong]}`;
      throw new Violation('index', message);
    }
  }

  await checkRecords(disk, place, manifest, counts);

  const stray = [folder, join(folder, SEGMENTS_NAME)]
    .flatMap(
      (parent) =>
        unless(['ENOENT'], () => disk.list(parent).map((name) => join(parent, name))) ?? [],
    )
    .find((path) => !expected.has(path));
  if (stray !== undefined) throw new Violation('liveness', `${stray} was left behind`);
}

function listInto(entries: string[]): EntryVisitor {
  return ({ hash, offset, seqno, commit, kind, collectionId, expiry, length, weight }) =>
    entries.push([hash, offset, seqno, commit, kind, collectionId, expiry, length, weight].join());
}
