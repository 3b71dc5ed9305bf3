/** Which files make up a store: as its manifest lists them, or failing that as the folder does. */
import { basename, join } from 'node:path';
import { BucketNotFoundError } from '../../format/errors.js';
import {
  decodeFileHeader,
  FILE_HEADER_BYTES,
  type FileHeader,
  FORMAT_VERSION,
} from '../../format/file-header.js';
import { VBUCKETS_MAX } from '../../format/limits.js';
import type { LogEntry, Manifest, StoredCodebook, ValueFile } from '../../format/manifest.js';
import {
  CorruptionError,
  ForeignFolderError,
  IncompleteBackupError,
  UnsupportedFormatError,
} from '../../format/storage-errors.js';
import { type Disk, readFile, unless } from '../../wal/io/disk.js';
import { holdsStore, strayFiles } from '../../wal/folder/folder.js';
import {
  LOG_NAME,
  MANIFEST_NAMES,
  SEGMENT_OR_INDEX_NAME,
  SEGMENTS_FILE_NAME,
  SEGMENTS_NAME,
  type StorePlace,
  WITNESS_NAME,
} from '../../wal/folder/store-files.js';
import { readManifest } from '../../wal/manifest/manifest-file.js';
import { claimedCommit, readWitness } from '../../wal/witness.js';
import { OLD_VERSION } from '../migration/format-1/file-header.js';
import { readAnyManifest, weighedTallies } from '../migration/format-1/manifest.js';
import type { FileFindings } from './findings.js';
import { lastCommitIn, logGenerations } from './log-extent.js';
import { readSpare } from './spare-check.js';

export interface Survey {
  place: StorePlace;
  /** It has format 1. */
  isOld: boolean;
  /** Its owner has it open, and may replace the manifest and the spare codebooks at any time. */
  isLive: boolean;
  /** Undefined if neither copy can be read. Nothing then says that the files are all there. */
  manifest: Manifest | undefined;
  logs: LogEntry[];
  /** The manifest or the witness says that the log was synced up to this commit number. */
  durableCommit: number;
  codebooks: StoredCodebook[];
  /** Without a manifest, every file that may hold values. That of a rewritten one has no generation. */
  unlistedValues: Pick<ValueFile, 'generation' | 'id'>[];
  /** By vBucket, oldest first. Only without a manifest can there be several. */
  segmentIds: Map<number, number[]>;
}

export async function surveyStore(
  disk: Disk,
  folder: string,
  findings: FileFindings,
): Promise<Survey> {
  let manifest: Manifest;
  let isOld: boolean;
  try {
    const copies = await readAnyManifest(disk, folder);
    for (const { file, offset, reason } of copies.damage) findings.damage(file, offset, reason);
    isOld = copies.oldBytes !== undefined;
    manifest = isOld
      ? { ...copies.manifest, tallies: weighedTallies(copies.manifest), needsOrder: true }
      : copies.manifest;
  } catch (error) {
    reportLostManifest(error, folder, findings);
    return surveyFolder(disk, folder, findings);
  }
  for (const path of strayFiles(disk, folder, manifest)) {
    findings.note(path, 0, 'left over from interrupted work; the next open removes it');
  }
  const place = { folder, storeId: manifest.storeId };
  const hasWitness = !manifest.closed && disk.list(folder).includes(WITNESS_NAME);
  if (hasWitness && (await readWitness(disk, place)) === undefined) {
    const reason =
      'it cannot be read, as after a power cut, so it says nothing of where the log ends';
    findings.note(join(folder, WITNESS_NAME), 0, reason);
  }
  return {
    place,
    isOld,
    isLive: false,
    durableCommit: await claimedCommit(disk, place, manifest),
    ...listedBy(manifest),
  };
}

/** Files that the manifest does not list, and bytes past its lengths, are the owner's work in progress. */
export async function surveyPinned(
  disk: Disk,
  folder: string,
  pinned: Manifest,
  findings: FileFindings,
): Promise<Survey> {
  // Each copy is replaced by a rename, so a reader always finds a whole one.
  try {
    const { damage } = await readManifest(disk, folder);
    for (const { file, offset, reason } of damage) findings.damage(file, offset, reason);
  } catch (error) {
    reportLostManifest(error, folder, findings);
  }
  return {
    place: { folder, storeId: pinned.storeId },
    isOld: false,
    isLive: true,
    durableCommit: pinned.durableCommit,
    // As after a clean close, it says exactly where the log ends.
    ...listedBy({ ...pinned, closed: true }),
  };
}

function reportLostManifest(error: unknown, folder: string, findings: FileFindings): void {
  if (!(error instanceof CorruptionError)) throw error;
  findings.damage(error.file, error.offset, error.reason);
  findings.damage(join(folder, MANIFEST_NAMES[1]!), 0, 'this copy cannot be read either');
}

function listedBy(
  manifest: Manifest,
): Pick<Survey, 'manifest' | 'codebooks' | 'unlistedValues' | 'logs' | 'segmentIds'> {
  return {
    manifest,
    codebooks: manifest.codebooks,
    unlistedValues: [],
    logs: manifest.logs,
    segmentIds: new Map(manifest.segments.map(({ id }, vbucket) => [vbucket, id ? [id] : []])),
  };
}

/** Unlike `open`, it accepts data files with no manifest. */
export function checkIsStore(disk: Disk, folder: string): void {
  try {
    if (holdsStore(disk, folder)) return;
  } catch (error) {
    if (error instanceof IncompleteBackupError || dataFiles(disk, folder).length === 0) throw error;
    return;
  }
  throw new BucketNotFoundError(`there is no store at ${folder}`);
}

async function surveyFolder(disk: Disk, folder: string, findings: FileFindings): Promise<Survey> {
  const names = dataFiles(disk, folder).map((path) => basename(path));
  const storeId = await storeIdIn(disk, folder);
  if (storeId === undefined && names.length > 0) {
    throw new ForeignFolderError(`no file in ${folder} starts as a settledb file does`);
  }
  const generations: number[] = [];
  const segmentIds = new Map<number, number[]>();
  const unlistedValues: Survey['unlistedValues'] = [];
  const numbered = names.map((name) => ({ name, ...numbersIn(name)! }));
  for (const { name, vbucket, fileId } of numbered.sort((a, b) => a.fileId - b.fileId)) {
    const ids = segmentIds.get(vbucket) ?? [];
    if (LOG_NAME.test(name)) {
      generations.push(fileId);
      unlistedValues.push({ generation: fileId, id: 0 });
    } else if (name.endsWith('.val')) {
      if (fileId !== 0) unlistedValues.push({ generation: 0, id: fileId });
    } else if (SEGMENT_OR_INDEX_NAME.test(name) && !ids.includes(fileId)) {
      segmentIds.set(vbucket, [...ids, fileId]);
    }
  }
  const place = { folder, storeId: storeId ?? '' };
  const witness = await readWitness(disk, place);
  const oldestGeneration = witness?.oldestGeneration ?? 0;
  const isOld = await hasOldFiles(disk, folder);
  const inLog = isOld
    ? generations
    : await logGenerations(disk, { place, generations, segmentIds, oldestGeneration });
  return {
    place,
    isOld,
    isLive: false,
    manifest: undefined,
    logs: inLog.map((generation) => ({ generation, length: 0 })),
    // A clean close syncs the whole log and removes the witness, so a bad last frame is then no torn one.
    durableCommit: witness?.durableCommit ?? (await lastCommitIn(disk, place, inLog)),
    codebooks: (await readSpare(disk, place, findings)) ?? [],
    unlistedValues,
    segmentIds,
  };
}

/** A migration makes its log last, so until that is there the old files are the ones that count. */
async function hasOldFiles(disk: Disk, folder: string): Promise<boolean> {
  let isOld = false;
  for (const path of dataFiles(disk, folder)) {
    const version = (await readHeader(disk, path))?.version;
    if (version === FORMAT_VERSION && LOG_NAME.test(basename(path))) return false;
    isOld ||= version === OLD_VERSION;
  }
  return isOld;
}

/** The part of a data file's identity that its name gives, unless no file could have that name. */
export function numbersIn(name: string): { vbucket: number; fileId: number } | undefined {
  const [fileId, vbucket = 0] = name.match(/\d+/g)!.map(Number).reverse();
  return vbucket < VBUCKETS_MAX && fileId! < 2 ** 32 ? { vbucket, fileId: fileId! } : undefined;
}

/** The store id that most of a folder's files carry. */
export async function storeIdIn(disk: Disk, folder: string): Promise<string | undefined> {
  const votes = new Map<string, number>();
  const manifests = MANIFEST_NAMES.map((name) => join(folder, name));
  for (const path of [...manifests, ...dataFiles(disk, folder)]) {
    const header = await readHeader(disk, path);
    if (header !== undefined) votes.set(header.storeId, (votes.get(header.storeId) ?? 0) + 1);
  }
  return [...votes].sort((a, b) => b[1] - a[1])[0]?.[0];
}

/** Undefined if the file is missing or its header is damaged. */
export async function readHeader(disk: Disk, path: string): Promise<FileHeader | undefined> {
  const bytes = await readFile(disk, path, FILE_HEADER_BYTES);
  const header = bytes && decodeFileHeader(bytes);
  if (header === undefined || header.version <= FORMAT_VERSION) return header;
  throw new UnsupportedFormatError(`${path} has format ${header.version}: upgrade settledb`);
}

function dataFiles(disk: Disk, folder: string): string[] {
  const matching = (directory: string, pattern: RegExp): string[] =>
    (unless(['ENOENT', 'ENOTDIR'], () => disk.list(directory)) ?? [])
      .filter((name) => pattern.test(name) && numbersIn(name) !== undefined)
      .sort()
      .map((name) => join(directory, name));
  return [
    ...matching(folder, LOG_NAME),
    ...matching(join(folder, SEGMENTS_NAME), SEGMENTS_FILE_NAME),
  ];
}
