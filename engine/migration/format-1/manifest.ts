/** The manifest of format 1 is today's without the later fields, and counts lengths in place of weights. */
import { decodeFileHeader } from '../../../format/file-header.js';
import { decodeManifestBody, type Manifest, OlderFormatError } from '../../../format/manifest.js';
import { HEADER_WEIGHT } from '../../../format/record.js';
import type { CollectionTally } from '../../../format/summary.js';
import type { Disk } from '../../../wal/io/disk.js';
import { type ManifestCopies, readManifest } from '../../../wal/manifest/manifest-file.js';
import { OLD_VERSION } from './file-header.js';
import { OLD_HEADER_BYTES } from './record.js';

export interface AnyManifestCopies extends ManifestCopies {
  /** Given if the store has format 1: the bytes of the copy that counts. */
  oldBytes?: Buffer;
}

/** For a folder that may not have been migrated yet. It changes nothing. */
export async function readAnyManifest(disk: Disk, folder: string): Promise<AnyManifestCopies> {
  try {
    return await readManifest(disk, folder);
  } catch (error) {
    if (!(error instanceof OlderFormatError)) throw error;
  }
  const files = new Map<Manifest, Buffer>();
  const copies = await readManifest(disk, folder, (bytes, path) => {
    const manifest = decodeManifestBody(bytes, path);
    if (decodeFileHeader(bytes)!.version === OLD_VERSION) files.set(manifest, bytes);
    return manifest;
  });
  return { ...copies, oldBytes: files.get(copies.manifest) };
}

/** Each collection's tally, with weights in place of lengths. */
export function weighedTallies({ tallies }: Manifest): CollectionTally[] {
  return tallies.map((tally) => ({
    ...tally,
    liveBytes: tally.liveBytes - tally.documents * (OLD_HEADER_BYTES - HEADER_WEIGHT),
  }));
}
