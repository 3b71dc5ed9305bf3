import { join } from 'node:path';
import type { Bucket } from '../../engine/api/bucket.js';
import type { OpenOptions } from '../../engine/api/open.js';
import { BucketNotFoundError } from '../../format/errors.js';
import { IncompleteBackupError } from '../../format/storage-errors.js';
import { checkCounts, readUndamaged } from './bucket-checks.js';
import type { History } from './model/history.js';
import { checkPrefix } from './model/prefix.js';
import { during } from './violation.js';

export interface BackupSite {
  backupsFolder: string;
  open(folder: string, options: OpenOptions): Promise<Bucket>;
  now(): number;
}

/**
 * Checks the last backup begun before a crash at journal entry `at`, and says if there was one. It
 * holds a prefix with every write acknowledged before its call. Only an unfinished one may be refused.
 */
export async function checkLastBackup(
  history: History,
  at: number,
  site: BackupSite,
): Promise<boolean> {
  const backup = history.backups.findLast(({ calledAt }) => calledAt < at);
  if (backup === undefined) return false;
  const { folderName, calledAt, acknowledgedAt } = backup;
  const folder = join(site.backupsFolder, folderName);
  await during(`the backup in ${folder}`, async () => {
    const bucket = await site
      .open(folder, { create: false, cacheBytes: 0 })
      .catch((error: unknown) => {
        const isRefusal =
          error instanceof IncompleteBackupError || error instanceof BucketNotFoundError;
        if (!isRefusal || acknowledgedAt < at) throw error;
      });
    if (bucket === undefined) return;
    try {
      const contents = await readUndamaged(bucket);
      const copied = {
        kind: 'kill',
        at: Math.min(at, acknowledgedAt),
        promisedAt: calledAt,
      } as const;
      checkPrefix(history, copied, contents, site.now());
      checkCounts(bucket, contents);
    } finally {
      await bucket.close();
    }
  });
  return true;
}
