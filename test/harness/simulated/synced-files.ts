/** Checks that need no luck with a power cut, because the simulated disk knows what is synced. */
import { join } from 'node:path';
import { decodeManifest } from '../../../format/manifest.js';
import { unless } from '../../../wal/io/disk.js';
import { MANIFEST_NAMES } from '../../../wal/folder/store-files.js';
import { vitalFiles } from '../file-checks.js';
import type { Content } from '../machine/content.js';
import { FileSystem } from '../machine/file-system.js';
import type { Image } from '../machine/image.js';
import { STORE_FOLDER } from '../machine/machine.js';
import { syncedPart } from '../machine/power-cut.js';
import { Violation } from '../violation.js';
import type { CrashPoint } from './crash-point.js';

/** Both copies of the manifest are mostly the same, and so are those at neighbouring points. */
let lastDecoded: { bytes: Buffer; listed: Map<string, number> } | undefined;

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
  const contentOf = (path: string): Content | undefined =>
    unless(['ENOENT'], () => files.file(files.findFile(path, 'open')).durable);

  for (const name of MANIFEST_NAMES) {
    const manifest = contentOf(join(STORE_FOLDER, name));
    if (manifest === undefined) continue;
    for (const [path, length] of listedIn(manifest, name)) {
      if (path === removed) return `the synced ${name} still listed it`;
      const synced = contentOf(path)?.length;
      if (synced === undefined) return `${name} listed ${path}, whose name was not synced`;
      if (synced < length)
        return `${name} listed ${length} bytes of ${path}, with ${synced} synced`;
    }
  }
  return undefined;
}

function listedIn(manifest: Content, name: string): Map<string, number> {
  if (lastDecoded?.bytes.equals(manifest.bytes) !== true) {
    const { bytes } = manifest;
    lastDecoded = { bytes, listed: vitalFiles(STORE_FOLDER, decodeManifest(bytes, name)) };
  }
  return lastDecoded!.listed;
}
