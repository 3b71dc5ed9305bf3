/** Finding out what a folder holds, making one for a new store, and clearing out leftovers. */
import { dirname, join } from 'node:path';
import { decodeFileHeader, FILE_HEADER_BYTES } from '../../format/file-header.js';
import type { Manifest } from '../../format/manifest.js';
import {
  CorruptionError,
  ForeignFolderError,
  IncompleteBackupError,
} from '../../format/storage-errors.js';
import {
  type Disk,
  errnoOf,
  type FileAccess,
  isSameFile,
  readFully,
  syncDirectory,
  unless,
} from '../io/disk.js';
import { accessFor } from '../io/file-access.js';
import {
  INCOMPLETE_BACKUP_NAME,
  LOCK_NAME,
  LOG_NAME,
  CODEBOOKS_NAME,
  filesOf,
  inSegmentsFolder,
  MANIFEST_NAMES,
  PROOF_PREFIX,
  SCRUB_NAME,
  SEGMENTS_FILE_NAME,
  SEGMENTS_NAME,
  SOCKET_NAME,
  TEMPORARY_SUFFIX,
} from './store-files.js';

const TEMPORARY_MANIFEST_NAMES: readonly string[] = MANIFEST_NAMES.map(
  (name) => name + TEMPORARY_SUFFIX,
);

const TEMPORARY_NAMES: readonly string[] = [
  ...TEMPORARY_MANIFEST_NAMES,
  CODEBOOKS_NAME + TEMPORARY_SUFFIX,
];
/** What version control, file managers, backup programs and mount points put in an unused folder. */
const PLACEHOLDER_NAME: RegExp = new RegExp(
  `^(?:${[
    /\.\w*(?:ignore|keep(?:me)?)|\.gitattributes|\.placeholder|\.empty/,
    /\.DS_Store|\._.*|\.localized|Icon\r|\.directory|(?:eh)?Thumbs\.db|desktop\.ini/,
    /CACHEDIR\.TAG|\.nobackup|\.metadata_never_index|\.stfolder|@eaDir/,
    /lost\+found|\.snapshots?|\.zfs|\.Trash(?:es|-\d+)|\.fseventsd|\.Spotlight-V100/,
    /\.TemporaryItems|\$RECYCLE\.BIN|System Volume Information/,
  ]
    .map(({ source }) => source)
    .join('|')})$`,
  'i',
);

/** The lock and the temporary manifests are what an interrupted creation leaves, and a killed process may leave its way of attaching. */
function isHarmless(name: string): boolean {
  return (
    name === LOCK_NAME ||
    name === SOCKET_NAME ||
    name === SCRUB_NAME ||
    name.startsWith(PROOF_PREFIX) ||
    TEMPORARY_MANIFEST_NAMES.includes(name) ||
    PLACEHOLDER_NAME.test(name)
  );
}

/**
 * True if `folder` holds a store, and false if one may be created there. Throws otherwise.
 * It changes nothing.
 */
export function holdsStore(disk: Disk, folder: string): boolean {
  let names: string[];
  try {
    names = disk.list(folder).filter((name) => !isHarmless(name));
  } catch (error) {
    if (errnoOf(error) === 'ENOENT') return false;
    if (errnoOf(error) !== 'ENOTDIR') throw error;
    throw new ForeignFolderError(`${folder} is not a folder`, { cause: error });
  }
  if (names.includes(INCOMPLETE_BACKUP_NAME)) {
    throw new IncompleteBackupError(
      `${folder} holds a backup, a restore or a salvage that has not been finished: take the backup again, run the restore again, or salvage to a new folder`,
    );
  }
  if (names.some((name) => MANIFEST_NAMES.includes(name))) return true;
  if (names.length === 0) return false;
  if (names.some((name) => LOG_NAME.test(name) && hasStoreHeader(disk, join(folder, name)))) {
    const file = join(folder, MANIFEST_NAMES[0]!);
    throw new CorruptionError(file, 0, 'the folder has data files but no manifest');
  }
  throw new ForeignFolderError(
    `${folder} is not a settledb store and is not empty (it holds ${JSON.stringify(names[0])})`,
  );
}

/** Whether `path`, which need not exist, is the store's `folder` or is in it, even by way of a link. */
export function liesIn(disk: Disk, path: string, folder: string): boolean {
  const own = [disk.status(folder), disk.status(join(folder, SEGMENTS_NAME))];
  for (let above = path; ; above = dirname(above)) {
    const status = disk.status(above);
    if (own.some((each) => isSameFile(each, status))) return true;
    if (dirname(above) === above) return false;
  }
}

/** A name proves nothing: other programs call their logs 20260101.log. */
function hasStoreHeader(disk: Disk, path: string): boolean {
  const bytes = Buffer.alloc(FILE_HEADER_BYTES);
  const fd = disk.open(path, 'read');
  try {
    readFully(disk, fd, bytes, 0, bytes.length, 0);
  } finally {
    disk.close(fd);
  }
  return decodeFileHeader(bytes) !== undefined;
}

/**
 * Creates a folder, with any missing parents, and makes its whole path durable. That a parent
 * exists proves nothing: a process that was killed before its sync may have just made it.
 */
export async function makeFolder(disk: Disk, folder: string, mode?: number): Promise<void> {
  makeDirectories(disk, folder, accessFor(mode));
  for (let path = folder; dirname(path) !== path; path = dirname(path)) {
    try {
      await syncDirectory(disk, dirname(path));
    } catch (error) {
      // Somebody else made what is in a parent that this user may not read, or that takes no syncs.
      const code = errnoOf((error as Error).cause ?? error);
      if (!['EACCES', 'EPERM', 'EINVAL', 'EROFS'].includes(code ?? '')) throw error;
    }
  }
}

/** The same, in a folder whose own path is durable. */
export async function makeSubfolder(disk: Disk, folder: string): Promise<void> {
  makeDirectories(disk, folder);
  await syncDirectory(disk, dirname(folder));
}

function makeDirectories(disk: Disk, folder: string, access?: FileAccess): void {
  const parent = dirname(folder);
  try {
    unless(['EEXIST'], () => disk.makeDirectory(folder, access));
  } catch (error) {
    if (errnoOf(error) !== 'ENOENT' || parent === folder) throw error;
    makeDirectories(disk, parent, access);
    unless(['EEXIST'], () => disk.makeDirectory(folder, access));
  }
}

/** The files that settledb made and `manifest` does not list. Other files are not its to touch. */
export function strayFiles(disk: Disk, folder: string, manifest: Manifest): string[] {
  const place = { folder, storeId: manifest.storeId };
  const listed = new Set(filesOf(place, manifest).map(({ path }) => path));
  // No log is made ahead of the manifest's count, so a higher number is somebody else's file.
  const isOwnLog = (name: string): boolean =>
    LOG_NAME.test(name) && Number.parseInt(name, 10) <= manifest.nextGeneration;
  const segments = join(folder, SEGMENTS_NAME);
  return [
    ...disk
      .list(folder)
      .filter((name) => isOwnLog(name) || TEMPORARY_NAMES.includes(name))
      .map((name) => join(folder, name)),
    ...(unless(['ENOENT'], () => disk.list(segments)) ?? [])
      .filter((name) => SEGMENTS_FILE_NAME.test(name))
      .map((name) => inSegmentsFolder(folder, name)),
  ].filter((path) => !listed.has(path));
}
