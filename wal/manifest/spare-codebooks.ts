/**
 * A third copy of the codebooks, beside the two in the manifest. A store never reads it. It is what
 * lets a salvage decode the documents when both copies of the manifest are gone.
 */
import { join } from 'node:path';
import {
  decodeCodebooks,
  encodeCodebooks,
  type Manifest,
  type StoredCodebook,
} from '../../format/manifest.js';
import { CODEBOOKS_NAME, type StorePlace, TEMPORARY_SUFFIX } from '../folder/store-files.js';
import {
  type Disk,
  errnoOf,
  readFile,
  removeFiles,
  syncDirectory,
  writeSyncedFile,
} from '../io/disk.js';

/** Several times what a store's codebooks may take. */
const FILE_BYTES_MAX: number = 16 * 1024 * 1024;

/** It writes only if the file differs. A store with no codebook has no such file. */
export async function writeSpareCodebooks(
  disk: Disk,
  folder: string,
  { storeId, codebooks }: Manifest,
): Promise<void> {
  const path = join(folder, CODEBOOKS_NAME);
  const present = await readUnlessBad(disk, path);
  if (codebooks.length === 0) return present && removeFiles(disk, [path]);
  const bytes = encodeCodebooks(storeId, codebooks);
  if (present?.equals(bytes)) return;
  await writeSyncedFile(disk, path + TEMPORARY_SUFFIX, bytes);
  await disk.rename(path + TEMPORARY_SUFFIX, path);
  await syncDirectory(disk, folder);
}

/** Undefined if the file is missing or damaged. */
export async function readSpareCodebooks(
  disk: Disk,
  { folder, storeId }: StorePlace,
): Promise<StoredCodebook[] | undefined> {
  const bytes = await readUnlessBad(disk, join(folder, CODEBOOKS_NAME));
  return bytes && decodeCodebooks(bytes, storeId);
}

/** A file with a bad sector gives no bytes. */
function readUnlessBad(disk: Disk, path: string): Promise<Buffer | undefined> {
  return readFile(disk, path, FILE_BYTES_MAX).catch((error: unknown) =>
    errnoOf(error) === 'EIO' ? Buffer.alloc(0) : Promise.reject(error),
  );
}
