/**
 * The manifest on disk: two copies, each replaced by a rename.
 *
 * Invariant: nothing relies on a change until `writeManifest` has resolved, when both copies hold it.
 * So after a crash in between, either copy describes files that are all there.
 */
import { join } from 'node:path';
import {
  decodeManifest,
  encodeManifest,
  type Manifest,
  OlderFormatError,
} from '../../format/manifest.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { type Disk, errnoOf, readFile, syncDirectory, writeSyncedFile } from '../io/disk.js';
import { MANIFEST_NAMES, TEMPORARY_SUFFIX } from '../folder/store-files.js';

/** Several times the manifest of a store at every limit. */
const MANIFEST_BYTES_MAX: number = 16 * 1024 * 1024;

export interface ManifestCopies {
  manifest: Manifest;
  bytes: number;
  /** False if a copy is behind, missing or damaged. The next write mends that. */
  inStep: boolean;
  damage: CorruptionError[];
}

export async function readManifest(
  disk: Disk,
  folder: string,
  decode: (bytes: Buffer, path: string) => Manifest = decodeManifest,
): Promise<ManifestCopies> {
  const copies: { manifest: Manifest; bytes: Buffer }[] = [];
  const damage: CorruptionError[] = [];
  let readFailure: unknown;
  // Beside a copy of this format, it is only behind: a migration ended between its two renames.
  let olderFormat: OlderFormatError | undefined;
  for (const name of MANIFEST_NAMES) {
    const path = join(folder, name);
    try {
      const bytes = await readFile(disk, path, MANIFEST_BYTES_MAX);
      if (bytes === undefined) throw new CorruptionError(path, 0, 'the file is missing');
      const twin = copies.find((copy) => copy.bytes.equals(bytes));
      copies.push(twin ?? { manifest: decode(bytes, path), bytes });
    } catch (error) {
      if (error instanceof CorruptionError) damage.push(error);
      else if (error instanceof OlderFormatError) olderFormat = error;
      else if (errnoOf(error) === 'EIO') readFailure = error;
      else throw error;
    }
  }
  const [newest, other] = copies.sort((a, b) => b.manifest.sequence - a.manifest.sequence);
  if (newest === undefined) throw olderFormat ?? readFailure ?? damage[0];
  // A crash between the renames of a store's first writes can leave one copy, and no log yet.
  const isNew = newest.manifest.logs.length === 0;
  return {
    manifest: newest.manifest,
    bytes: newest.bytes.length,
    inStep: newest === other,
    damage: isNew ? [] : damage,
  };
}

/** Replaces both copies, and gives the size of one. Calls for one folder must not overlap. */
export async function writeManifest(
  disk: Disk,
  folder: string,
  manifest: Manifest,
): Promise<number> {
  const bytes = encodeManifest(manifest);
  await prepareManifest(disk, folder, bytes);
  await switchManifest(disk, folder);
  return bytes.length;
}

/** The first half of `writeManifest`, which changes nothing that a reader sees. */
export async function prepareManifest(disk: Disk, folder: string, bytes: Buffer): Promise<void> {
  for (const name of MANIFEST_NAMES) {
    await writeSyncedFile(disk, join(folder, name + TEMPORARY_SUFFIX), bytes);
  }
}

/** The second half. */
export async function switchManifest(disk: Disk, folder: string): Promise<void> {
  for (const name of MANIFEST_NAMES) {
    await disk.rename(join(folder, name + TEMPORARY_SUFFIX), join(folder, name));
  }
  await syncDirectory(disk, folder);
}
