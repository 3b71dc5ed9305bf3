import type { MigrationProgress } from '../index.js';
import { printable, printError } from './output.js';
import { withProgressBar } from './progress-bar.js';

/** Runs `work`, which opens a store, and shows how far a migration of that store has come. */
export function showingMigration<Result>(
  work: (onMigration: (progress: MigrationProgress) => void) => Promise<Result>,
  readOnly: boolean = false,
): Promise<Result> {
  return withProgressBar((onProgress) =>
    work((progress) => {
      (readOnly ? announceCopy : announceMigration)(progress);
      onProgress?.(progress);
    }),
  );
}

/** It cannot be undone, so even a command whose output goes to a file says that it happens. */
export function announceMigration({ folder, doneBytes }: MigrationProgress): void {
  if (doneBytes === 0) printError(`migrating ${printable(folder)} from format 1`);
}

function announceCopy({ folder, doneBytes }: MigrationProgress): void {
  if (doneBytes > 0) return;
  printError(
    `${printable(folder)} has format 1, so a temporary copy of it is read; "settledb compact" migrates it for good`,
  );
}
