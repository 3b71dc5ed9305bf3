/** What a caller may ask of a store as it opens it. */
import { isDeepStrictEqual } from 'node:util';
import { InvalidArgumentError } from '../../format/errors.js';
import type { Settings } from '../../format/manifest.js';
import type { VersionEdit } from '../../wal/manifest/version.js';
import type { MigrationProgress } from '../migration/migrate.js';
import type { StoreLimits } from './assemble.js';

export interface StoreOptions extends StoreLimits {
  create: boolean;
  lockTimeoutMs: number;
  /** Changes no byte in the folder, and keeps owners out until the store is closed. */
  readOnly?: boolean;
  /** Of the files that it creates, if the caller chose one. */
  mode?: number;
  /** Only those that the caller gave. */
  settings: Partial<Settings>;
  onError: ((error: Error) => void) | undefined;
  onMigration?: (progress: MigrationProgress) => void;
  /** Opens the store as a replica, whatever it was before. A new one gets this id. */
  replicaOf?: string;
  /** Whether a copy that has been fenced may still be read. */
  readsFenced?: boolean;
  /**
   * An active copy behaves as a replica until `reclaimLostWrites` has ended. Until then
   * not even an expiry may take a seqno, which a replica may have a lost write under.
   */
  awaitsReclaim?: boolean;
}

export function settingsEdit(
  folder: string,
  stored: Settings,
  given: Partial<Settings>,
): VersionEdit {
  if (given.vbuckets !== undefined && given.vbuckets !== stored.vbuckets) {
    throw new InvalidArgumentError(
      `${folder} was created with ${stored.vbuckets} vBuckets, and cannot be opened with ${given.vbuckets}`,
    );
  }
  const settings = { ...stored, ...given };
  return isDeepStrictEqual(settings, stored) ? {} : { settings };
}
