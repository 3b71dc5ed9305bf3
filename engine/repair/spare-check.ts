/** Checks the spare copy of the codebooks, which only a salvage with no manifest reads. */
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { StoredCodebook } from '../../format/manifest.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { CODEBOOKS_NAME, type StorePlace } from '../../wal/folder/store-files.js';
import type { Disk } from '../../wal/io/disk.js';
import { readManifest } from '../../wal/manifest/manifest-file.js';
import { readSpareCodebooks } from '../../wal/manifest/spare-codebooks.js';
import type { FileFindings } from './findings.js';

/** Undefined if the file is damaged. A store with no codebook has none. */
export async function readSpare(
  disk: Disk,
  place: StorePlace,
  findings: FileFindings,
): Promise<StoredCodebook[] | undefined> {
  if (!disk.list(place.folder).includes(CODEBOOKS_NAME)) return [];
  const spare = await readSpareCodebooks(disk, place);
  if (spare === undefined)
    findings.damage(join(place.folder, CODEBOOKS_NAME), 0, 'the spare codebooks cannot be read');
  return spare;
}

/**
 * The spare copy is written after the manifest, and before any record needs it. So a crash can leave
 * it without a codebook, but not without one whose number is among those `used`.
 */
export async function checkSpare(
  disk: Disk,
  { place, codebooks, isLive }: { place: StorePlace; codebooks: StoredCodebook[]; isLive: boolean },
  used: ReadonlySet<number>,
  findings: FileFindings,
): Promise<void> {
  const spare = await readSpare(disk, place, findings);
  if (spare === undefined) return;
  // A codebook that an owner has dropped since leaves the manifest first, so that is read second.
  const saved = isLive ? await savedCodebooks(disk, place.folder) : codebooks;
  const lacking = codebooks.filter((codebook) => has(saved, codebook) && !has(spare, codebook));
  const file = join(place.folder, CODEBOOKS_NAME);
  if (lacking.some(({ number }) => used.has(number)))
    findings.damage(file, 0, 'a codebook that is in use has no spare copy');
  else if (lacking.length > 0 && !isLive)
    findings.note(file, 0, 'a new codebook has no spare copy yet; the next write makes one');
}

async function savedCodebooks(disk: Disk, folder: string): Promise<StoredCodebook[]> {
  try {
    return (await readManifest(disk, folder)).manifest.codebooks;
  } catch (error) {
    if (error instanceof CorruptionError) return [];
    throw error;
  }
}

function has(codebooks: readonly StoredCodebook[], codebook: StoredCodebook): boolean {
  return codebooks.some((each) => isSame(each, codebook));
}

function isSame(a: StoredCodebook, b: StoredCodebook): boolean {
  return (
    a.number === b.number &&
    a.collectionId === b.collectionId &&
    Buffer.from(a.dictionary).equals(Buffer.from(b.dictionary)) &&
    isDeepStrictEqual(a.shapes, b.shapes)
  );
}
