/** What a backup is given, and the manifest that it starts from. */
import type { Manifest } from '../../../format/manifest.js';
import type { CorruptionError } from '../../../format/storage-errors.js';
import type { Cancellation, ProgressOptions } from '../../../wal/tasks/cancellation.js';
import type { Runtime } from '../../runtime/runtime.js';
import { withNewBranch } from '../history/branches.js';
import type { PinnedFiles } from './pin.js';

export interface BackupSource {
  folder: string;
  files: PinnedFiles;
  /** The file at this path will not be read again. */
  onCopied?(path: string): void;
  /** Hears of damage that the backup goes on past. */
  onDamage?(damage: CorruptionError): void;
}

/** One backup, once its folder is locked. */
export interface BackupTask {
  /** Its disk stops working if that folder is lost. */
  runtime: Runtime;
  source: BackupSource;
  /** That of the source's pinned files. */
  pinned: Manifest;
  folder: string;
  cancellation: Cancellation;
  onProgress: ProgressOptions['onProgress'];
}

/** It is not marked as closed, so each store that is restored from it starts a branch of its own. */
export function backupManifest({ runtime, pinned }: BackupTask): Manifest {
  // The store's witness may be left beside a restored backup, and must not be taken for the backup's.
  const branches = withNewBranch(runtime, pinned.branches, pinned.durableCommit);
  return {
    ...pinned,
    membership: { ...pinned.membership, copies: 1, fencedEpoch: 0 },
    branches,
    backup: { branch: branches.at(-1)!.id, commit: pinned.durableCommit },
  };
}
