/** The names and identities of the files in a store's folder. */
import { join, sep } from 'node:path';
import { type FileIdentity, FileKind } from '../../format/file-header.js';
import type { Manifest, ValueFile } from '../../format/manifest.js';

/** The id of a vBucket's first segment. 0 stands for no segment. */
export const FIRST_SEGMENT_ID: number = 1;
export const LOCK_NAME: string = 'settledb.lock';
/** An owner that shares listens there. */
export const SOCKET_NAME: string = 'settledb.sock';
/** Starts the name of the empty file that a bucket creates for the moment of attaching. */
export const PROOF_PREFIX: string = 'settledb.attach-';
export const MANIFEST_NAMES: readonly string[] = ['manifest-a', 'manifest-b'];
/** The first file of a backup to be written, and the last step is to remove it. */
export const INCOMPLETE_BACKUP_NAME: string = 'backup-incomplete';
export const WITNESS_NAME: string = 'witness';
/** How far the scrubber has come. */
export const SCRUB_NAME: string = 'settledb.scrub';
/** The spare copy of the manifest's codebooks. */
export const CODEBOOKS_NAME: string = 'codebooks';
export const TEMPORARY_SUFFIX: string = '.tmp';
export const SEGMENTS_NAME: string = 'segments';
export const LOG_NAME: RegExp = /^\d{8,}\.log$/;
export const SEGMENT_OR_INDEX_NAME: RegExp = /^\d{4}-\d+\.(seg|idx)$/;
/** Every file that settledb keeps in the folder of segments. */
export const SEGMENTS_FILE_NAME: RegExp =
  /^(?:\d{4}-\d+\.(?:seg|idx)|keys-\d+\.run|values-\d+\.val)$/;

export interface StorePlace {
  folder: string;
  storeId: string;
}

/** For work that finds keys by their hash. */
export interface KeyedPlace extends StorePlace {
  hashSeed: number;
}

export interface StoreFile extends FileIdentity {
  path: string;
  /** It is a value file, which may also be of the log's kind. */
  holdsValues?: true;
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

export function runFile({ folder, storeId }: StorePlace, id: number): StoreFile {
  const path = join(folder, SEGMENTS_NAME, `keys-${id}.run`);
  return { path, kind: FileKind.Run, storeId, vbucket: 0, fileId: id };
}

export function valueFile(
  place: StorePlace,
  { generation, id }: Pick<ValueFile, 'generation' | 'id'>,
): StoreFile {
  if (id === 0) return { ...logFile(place, generation), holdsValues: true };
  const path = join(place.folder, SEGMENTS_NAME, `values-${id}.val`);
  return {
    path,
    kind: FileKind.Values,
    storeId: place.storeId,
    vbucket: 0,
    fileId: id,
    holdsValues: true,
  };
}

export function witnessFile({ folder, storeId }: StorePlace): StoreFile {
  return {
    path: join(folder, WITNESS_NAME),
    kind: FileKind.Witness,
    storeId,
    vbucket: 0,
    fileId: 0,
  };
}

/** The data files that a manifest lists. */
export function filesOf(place: StorePlace, manifest: Manifest): StoreFile[] {
  return [
    ...sharedFilesOf(place, manifest),
    ...manifest.segments.flatMap(({ id }, vbucket) => segmentAndIndex(place, vbucket, id)),
  ];
}

/** Those of them that are not one vBucket's. */
export function sharedFilesOf(
  place: StorePlace,
  { logs, runs, valueFiles }: Manifest,
): StoreFile[] {
  return [
    ...logs.map(({ generation }) => logFile(place, generation)),
    ...runs.map(({ id }) => runFile(place, id)),
    ...valueFiles.map((listed) => valueFile(place, listed)),
  ];
}

let lastFolder: { store: string; segments: string } | undefined;

/** An open names thousands of files, and `join` for each would be much of its time. */
export function inSegmentsFolder(folder: string, name: string): string {
  if (lastFolder?.store !== folder)
    lastFolder = { store: folder, segments: join(folder, SEGMENTS_NAME, sep) };
  return lastFolder.segments + name;
}

function vbucketFile(
  { folder, storeId }: StorePlace,
  vbucket: number,
  fileId: number,
  kind: number,
  extension: string,
): StoreFile {
  const name = `${`${vbucket}`.padStart(4, '0')}-${fileId}.${extension}`;
  return { path: inSegmentsFolder(folder, name), kind, storeId, vbucket, fileId };
}
