/** A full backup copies the pinned files, checks every record in the copy, and takes its garbage out. */
import { copiesOf } from '../../../wal/backup/store-copy.js';
import { COPY_STEP_BYTES, copyInSteps } from '../../../wal/io/file-copy.js';
import { Failpoint, reach } from '../../../wal/tasks/failpoints.js';
import { checkCopy } from './check.js';
import { purgeCopy } from './purge.js';
import { backupManifest, type BackupTask } from './task.js';

/** Fills a folder that is marked as unfinished. Gives the number of bytes copied. */
export async function copyStore(task: BackupTask): Promise<number> {
  try {
    return await copyAndFinish(task);
  } catch (error) {
    // Only to give the room back: with its marker, the folder is refused either way.
    await task.runtime.runJob('clearBackupFolder', task.folder).catch(() => undefined);
    throw error;
  }
}

async function copyAndFinish(task: BackupTask): Promise<number> {
  const { runtime, source, folder, cancellation, onProgress } = task;
  const { lastCommits, hasLogGarbage } = source.files;
  const manifest = backupManifest(task);
  const place = { folder, storeId: manifest.storeId, hashSeed: manifest.hashSeed };
  const copies = copiesOf(manifest, source.folder, folder);
  const copy = { runtime, cancellation, place, manifest, lastCommits };
  const totalBytes = copies.reduce((sum, { length }) => sum + length, 0);
  let doneBytes = 0;
  onProgress?.({ doneBytes, totalBytes });
  await copyInSteps(copies, COPY_STEP_BYTES, async (pieces, bytes) => {
    cancellation.check();
    await reach(Failpoint.BackupStep, pieces);
    await runtime.runJob('copyPieces', pieces);
    for (const piece of pieces) if (piece.end === piece.length) source.onCopied?.(piece.source);
    doneBytes += bytes;
    onProgress?.({ doneBytes, totalBytes });
  });
  await checkCopy(copy, source.folder, (damage) => source.onDamage?.(damage));
  const purged = await purgeCopy(copy, hasLogGarbage);
  await runtime.runJob('finishBackupFolder', { folder, manifest: purged });
  return totalBytes;
}
