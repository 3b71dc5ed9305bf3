/** Mends the parts of a store that are no vBucket's records. The store can make each again by itself. */
import { basename, dirname } from 'node:path';
import { encodeFileHeader, FILE_HEADER_BYTES, FileKind } from '../../../format/file-header.js';
import type { CorruptionError } from '../../../format/storage-errors.js';
import {
  CODEBOOKS_NAME,
  filesOf,
  MANIFEST_NAMES,
  type StoreFile,
} from '../../../wal/folder/store-files.js';
import { applyPatch } from '../../../wal/io/file-patch.js';
import { isUnconfined } from '../../../wal/log-reader.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { mapsOf } from '../../../wal/scrub/scrub-files.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { OrderKeeper } from '../background/order-keeper.js';

export interface FileMenderDeps {
  runtime: Runtime;
  versions: Versions;
  orderKeeper: OrderKeeper;
  /** Moves everything written so far into the segments. */
  checkpoint(): Promise<void>;
}

/** The data file at this path, if the store still has it. */
export function listedFile({ place, current }: Versions, path: string): StoreFile | undefined {
  return filesOf(place, current).find((file) => file.path === path);
}

export function isManifestOrSpare({ place }: Versions, path: string): boolean {
  const names = [...MANIFEST_NAMES, CODEBOOKS_NAME];
  return dirname(path) === place.folder && names.includes(basename(path));
}

/** A mend that needs no lock, so that a reader or a checkpoint may wait for it. Gives whether there was one. */
export async function patchFile(
  { runtime: { disk }, versions }: FileMenderDeps,
  { file: path, offset, reason }: CorruptionError,
): Promise<boolean> {
  const file = listedFile(versions, path);
  if (file === undefined || file.kind === FileKind.Run) return false;
  const isOfHeader =
    reason === 'bad file header' ||
    (reason === 'the file is missing' && (file.kind === FileKind.Segment || file.holdsValues));
  if (isOfHeader && offset < FILE_HEADER_BYTES) {
    await applyPatch(disk, { path, position: 0, bytes: encodeFileHeader(file) });
    return true;
  }
  if (file.kind !== FileKind.Values) return false;
  const listed = versions.current.valueFiles.find(({ id }) => id === file.fileId)!;
  const maps = mapsOf(disk, versions.place, listed);
  const bytes = maps.find((map) => map.bytes !== undefined)?.bytes;
  if (bytes === undefined || !maps.some((map) => map.offset === offset)) return false;
  await applyPatch(disk, { path, position: offset, bytes });
  return true;
}

/** A mend that writes other files in the damaged one's place. Gives whether there was one. */
export async function replaceFile(
  { versions, orderKeeper, checkpoint }: FileMenderDeps,
  damage: CorruptionError,
): Promise<boolean> {
  if (isManifestOrSpare(versions, damage.file)) {
    await versions.saveAfresh();
    return true;
  }
  const file = listedFile(versions, damage.file);
  if (file?.kind === FileKind.Run) {
    await orderKeeper.restore(versions.current.runs.find(({ id }) => id === file.fileId));
    return true;
  }
  // A checkpoint that meets frames which it cannot make out stops the store's writes.
  if (file?.kind !== FileKind.Log || file.holdsValues || isUnconfined(damage)) return false;
  await checkpoint();
  return true;
}
