/**
 * Finds a segment that is missing, cut short or somebody else's. That most often comes of a copy that
 * went wrong, so the right file may still be had, and a migration would make its loss final.
 */
import { decodeFileHeader, FILE_HEADER_BYTES } from '../../format/file-header.js';
import type { Manifest } from '../../format/manifest.js';
import { segmentFile, type StorePlace } from '../../wal/folder/store-files.js';
import { type Disk, readFile } from '../../wal/io/disk.js';
import type { DamagedPlace } from '../../wal/record-check.js';
import { shortfallOf } from './format-1/file-bytes.js';
import { hasOldHeader } from './format-1/file-header.js';

export async function findWrongSegment(
  disk: Disk,
  { place, segments }: { place: StorePlace; segments: Manifest['segments'] },
): Promise<DamagedPlace | undefined> {
  for (const [vbucket, { id, length }] of segments.entries()) {
    if (id === 0) continue;
    const file = segmentFile(place, vbucket, id);
    const shortfall = shortfallOf(disk, file.path, length);
    if (shortfall !== undefined) return shortfall;
    const header = (await readFile(disk, file.path, FILE_HEADER_BYTES))!;
    // A header that is merely damaged costs nothing, since each record vouches for itself.
    if (decodeFileHeader(header) !== undefined && !hasOldHeader(header, file)) {
      return { file: file.path, offset: 0, reason: 'another file is in its place' };
    }
  }
  return undefined;
}
