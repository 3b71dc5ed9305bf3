/** The names and identities of the files in a store's folder. */
import { join } from 'node:path';
import { type FileIdentity, FileKind } from '../../format/file-header.js';
import type { Manifest } from '../../format/manifest.js';

/** The id of a vBucket's first segment. 0 stands for no segment. */
export const FIRST_SEGMENT_ID: number = 1;
export const LOCK_NAME: string = 'settledb.lock';
export const MANIFEST_NAMES: readonly string[] = ['manifest-a', 'manifest-b'];
/** The first file of a backup to be written, and the last step is to remove it. */
export const INCOMPLETE_BACKUP_NAME: string = 'backup-incomplete';
export const TEMPORARY_SUFFIX: string = '.tmp';
export const SEGMENTS_NAME: string = 'segments';
export const LOG_NAME: RegExp = /^\d{8,}\.log$/;
export const SEGMENT_OR_INDEX_NAME: RegExp = /^\d{4}-\d+\.(seg|idx)$/;

export interface StorePlace {
  folder: string;
  storeId: string;
}

export interface StoreFile extends FileIdentity {
  path: string;
}

export function logFile({ folder, storeId }: StorePlace, generation: number): StoreFile {
  const path = join(folder, `${`${generation}`.padStart(8, '0')}.log`);
  return { path, kind: FileKind.Log, storeId, vbucket: 0, fileId: generation };
}

export function segmentFile(place: StorePlace, vbucket: number, segmentId: number): StoreFile {
  return vbucketFile(place, vbucket, segmentId, FileKind.Segment, 'seg');
}

export function indexFile(place: StorePlace, vbucket: number, segmentId: number): StoreFile {
  return vbucketFile(place, vbucket, segmentId, FileKind.Index, 'idx');
}

/** No files for the id 0. */
export function segmentAndIndex(place: StorePlace, vbucket: number, id: number): StoreFile[] {
  return id === 0 ? [] : [segmentFile(place, vbucket, id), indexFile(place, vbucket, id)];
}

/** The data files that a manifest lists. */
export function filesOf(place: StorePlace, { logs, segments }: Manifest): StoreFile[] {
  return [
    ...logs.map(({ generation }) => logFile(place, generation)),
    ...segments.flatMap(({ id }, vbucket) => segmentAndIndex(place, vbucket, id)),
  ];
}

function vbucketFile(
  { folder, storeId }: StorePlace,
  vbucket: number,
  fileId: number,
  kind: number,
  extension: string,
): StoreFile {
  const name = `${`${vbucket}`.padStart(4, '0')}-${fileId}.${extension}`;
  return { path: join(folder, SEGMENTS_NAME, name), kind, storeId, vbucket, fileId };
}
