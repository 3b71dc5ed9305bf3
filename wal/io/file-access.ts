/** Who may read and write the files and folders that settledb creates. */
import type { FileAccess, FileStatus } from './disk.js';

const OWNER_READ_WRITE: number = 0o600;
const READ_WRITE_BITS: number = 0o666;
const READ_BITS: number = 0o444;

export const PRIVATE_ACCESS: FileAccess = { mode: OWNER_READ_WRITE };

/**
 * New files get the mode that the caller chose, or else that of `sibling`, a file that is there
 * already. They go to the sibling's owner too, so that a command run as root leaves a store usable.
 */
export function accessFor(chosenMode: number | undefined, sibling?: FileStatus): FileAccess {
  const mode = ((chosenMode ?? sibling?.mode ?? 0) & READ_WRITE_BITS) | OWNER_READ_WRITE;
  return { mode, owner: sibling && { uid: sibling.uid, gid: sibling.gid } };
}

/** Whoever may read the files may enter their folders. */
export function directoryModeOf(fileMode: number): number {
  return fileMode | ((fileMode & READ_BITS) >> 2);
}
