/** Checks that need no luck with a power cut, because the simulated disk knows what is synced. */
import { join } from 'node:path';
import { decodeManifest } from '../../../format/manifest.js';
import { unless } from '../../../wal/disk.js';
import { MANIFEST_NAMES } from '../../../wal/store-files.js';
import { vitalFiles } from '../file-checks.js';
import { FileSystem } from '../machine/file-system.js';
import type { Image } from '../machine/image.js';
import { STORE_FOLDER } from '../machine/machine.js';
import { syncedPart } from '../machine/power-cut.js';
import { Violation } from '../violation.js';
import type { CrashPoint } from './crash-point.js';

/** A file may go only when the synced part of the disk does without it. */
export function checkRemovals(points: readonly CrashPoint[]): void {
  for (const { call, image } of points) {
    if (call?.kind !== 'remove') continue;
    const flaw = flawInSyncedPart(image, call.path);
    if (flaw !== undefined)
      throw new Violation('removal', `${call.path} was removed while ${flaw}`);
  }
}

/** The manifest says how far each index and each segment may be trusted. */
export function checkListedDataIsSynced(image: Image): void {
  const flaw = flawInSyncedPart(image, undefined);
  if (flaw !== undefined) throw new Violation('index', flaw);
}

function flawInSyncedPart(image: Image, removed: string | undefined): string | undefined {
  const files = new FileSystem(syncedPart(image));
  const bytesOf = (path: string): Buffer | undefined =>
    unless(['ENOENT'], () => files.file(files.findFile(path, 'open')).durable.bytes);

  for (const name of MANIFEST_NAMES) {
    const bytes = bytesOf(join(STORE_FOLDER, name));
    if (bytes === undefined) continue;
    for (const [path, length] of vitalFiles(STORE_FOLDER, decodeManifest(bytes, name))) {
      if (path === removed) return `the synced ${name} still listed it`;
      const synced = bytesOf(path)?.length;
      if (synced === undefined) return `${name} listed ${path}, whose name was not synced`;
      if (synced < length)
        return `${name} listed ${length} bytes of ${path}, with ${synced} synced`;
    }
  }
  return undefined;
}
