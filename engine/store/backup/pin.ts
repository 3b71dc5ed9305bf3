/**
 * The files of an open store as they stood at one synced point of the log. Those files are only ever
 * appended to, so it is enough to note their lengths and keep them from being removed. Whoever has
 * the description can then read them, in any process.
 */
import type { SpaceAccounts } from '../../../compaction/space.js';
import { decodeManifest, encodeManifest, type Manifest } from '../../../format/manifest.js';
import { DiskFullError } from '../../../format/storage-errors.js';
import type { LogFiles } from '../../../wal/log-files.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { WritePath } from '../write/write-path.js';

/** Plain data, with no path in it: another process may know the folder by another. */
export interface PinnedFiles {
  /** Encoded: that of a store which crashed at the synced point. */
  manifest: Buffer;
  /** The last commit number in each of the manifest's logs. */
  lastCommits: number[];
  /** Whether the logs hold a record that no reader needs. */
  hasLogGarbage: boolean;
}

/** It holds until it is released or the store is closed. */
export interface FilePin {
  files: PinnedFiles;
  /** It may be called again. */
  release(): void;
}

export interface OwnersPin extends FilePin {
  releaseFile(path: string): void;
}

export interface PinDeps {
  versions: Versions;
  logFiles: LogFiles;
  catalog: LiveCatalog;
  space: SpaceAccounts;
  path: WritePath;
}

export async function pinFiles(deps: PinDeps): Promise<OwnersPin> {
  await syncLog(deps);
  const manifest = syncedManifest(deps);
  const { logGarbage, droppedCollections, loggedVbuckets } = deps.space.measure();
  const files = {
    manifest: encodeManifest(manifest),
    lastCommits: deps.logFiles.generations
      .slice(0, manifest.logs.length)
      .map(({ lastCommit }) => Math.min(lastCommit, manifest.durableCommit)),
    hasLogGarbage: loggedVbuckets > 0 && logGarbage + droppedCollections > 0,
  };
  const pin = deps.versions.pin();
  return { files, release: () => pin.release(), releaseFile: (path) => pin.release(path) };
}

export function pinnedManifest({ manifest }: PinnedFiles): Manifest {
  return decodeManifest(manifest, "the owner's manifest");
}

async function syncLog({ path }: PinDeps): Promise<void> {
  try {
    await path.persisted();
  } catch (error) {
    // A crashed store on a full disk takes no writes, and its log can be copied as it was read.
    if (!(error instanceof DiskFullError) || path.hasBegun) throw error;
  }
}

function syncedManifest({ versions, logFiles: { generations }, catalog, path }: PinDeps): Manifest {
  const stored = versions.current;
  const end = path.hasBegun ? path.flusher.durablePosition : Infinity;
  return {
    ...stored,
    closed: false,
    catalog: catalog.current,
    durableCommit: path.hasBegun
      ? path.flusher.durableCommit
      : (generations.at(-1)?.lastCommit ?? stored.checkpointedCommit),
    logs: generations
      .filter(({ start }) => start <= end)
      .map((generation) => ({
        generation: generation.file.fileId,
        length: generation.offsetOf(Math.min(end, generation.end)),
      })),
  };
}
