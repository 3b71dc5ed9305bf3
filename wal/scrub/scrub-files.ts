/** Checks one of the files that all vBuckets share. */
import { join } from 'node:path';
import { FILE_HEADER_BYTES, hasFileHeader, saltOf } from '../../format/file-header.js';
import type { Run, ValueFile } from '../../format/manifest.js';
import { ValueMap, valueMapBytes } from '../../format/value-map.js';
import {
  CODEBOOKS_NAME,
  logFile,
  runFile,
  type StoreFile,
  type StorePlace,
  valueFile,
} from '../folder/store-files.js';
import type { Disk } from '../io/disk.js';
import { readPart } from '../io/file-patch.js';
import { type LogChain, LogReader } from '../log-reader.js';
import { readManifest } from '../manifest/manifest-file.js';
import { readSpareCodebooks } from '../manifest/spare-codebooks.js';
import { pagesOfRun } from '../runs/run-reader.js';
import { damageOf, FILE_COST_BYTES, type Finding, type Scrubbed } from './findings.js';

export type SharedFile =
  /** One generation, with its length. */
  | { chain: LogChain }
  | { run: Run }
  /** Its values are checked with the records that point at them. */
  | { values: ValueFile }
  | { manifest: { bytes: number; hasCodebooks: boolean } };

export async function scrubFile(
  disk: Disk,
  { place, file }: { place: StorePlace; file: SharedFile },
): Promise<Scrubbed> {
  const scrubbed = (findings: Finding[], bytes: number): Scrubbed => ({
    findings,
    readBytes: FILE_COST_BYTES + bytes,
  });
  if ('chain' in file)
    return scrubbed(await checkLog(disk, file.chain), file.chain.logs[0]!.length);
  if ('run' in file) return scrubbed(await checkRun(disk, place, file.run), file.run.length);
  if ('values' in file)
    return scrubbed(checkValueFile(disk, place, file.values), 2 * valueMapBytes(file.values.count));
  const { bytes, hasCodebooks } = file.manifest;
  return scrubbed(await checkManifest(disk, place, hasCodebooks), 2 * bytes);
}

export function checkFileHeader(disk: Disk, file: StoreFile): Finding[] {
  if (hasFileHeader(readPart(disk, file.path, 0, FILE_HEADER_BYTES), file)) return [];
  const reason = disk.status(file.path) === undefined ? 'the file is missing' : 'bad file header';
  return [{ file: file.path, offset: 0, reason }];
}

/** The two copies of a rewritten value file's map. One that is damaged has no `bytes`. */
export function mapsOf(
  disk: Disk,
  place: StorePlace,
  listed: ValueFile,
): { offset: number; bytes: Buffer | undefined }[] {
  if (listed.id === 0) return [];
  const file = valueFile(place, listed);
  const length = valueMapBytes(listed.count);
  return [FILE_HEADER_BYTES, listed.length - length].map((offset) => {
    const bytes = readPart(disk, file.path, offset, length);
    const isIntact = bytes.length === length && ValueMap.decode(bytes, saltOf(file)) !== undefined;
    return { offset, bytes: isIntact ? bytes : undefined };
  });
}

async function checkLog(disk: Disk, chain: LogChain): Promise<Finding[]> {
  const { path } = logFile(chain.place, chain.logs[0]!.generation);
  const findings: Finding[] = [];
  const note = (error: unknown): void => void findings.push(damageOf(error, path, 0));
  try {
    const reader = await LogReader.open(disk, chain, ({ error }) => note(error));
    for (const frames = reader.frames(); !frames.next().done;);
  } catch (error) {
    note(error);
  }
  return findings;
}

async function checkRun(disk: Disk, place: StorePlace, run: Run): Promise<Finding[]> {
  const file = runFile(place, run.id);
  try {
    for (const pages = pagesOfRun(disk, place, run); !(await pages.next()).done;);
  } catch (error) {
    return [damageOf(error, file.path, 0)];
  }
  return checkFileHeader(disk, file);
}

function checkValueFile(disk: Disk, place: StorePlace, listed: ValueFile): Finding[] {
  const file = valueFile(place, listed);
  const maps = mapsOf(disk, place, listed)
    .filter(({ bytes }) => bytes === undefined)
    .map(({ offset }) => ({ file: file.path, offset, reason: 'bad map of values' }));
  return [...checkFileHeader(disk, file), ...maps];
}

async function checkManifest(
  disk: Disk,
  place: StorePlace,
  hasCodebooks: boolean,
): Promise<Finding[]> {
  const { folder } = place;
  const errors = await readManifest(disk, folder).then(
    ({ damage }) => damage,
    (error: unknown) => [error],
  );
  const findings = errors.map((error) => damageOf(error, join(folder, 'manifest-a'), 0));
  const spare = join(folder, CODEBOOKS_NAME);
  // A crash can leave a codebook with no spare copy, until the next write.
  const isThere = hasCodebooks && disk.status(spare) !== undefined;
  if (isThere && (await readSpareCodebooks(disk, place)) === undefined)
    findings.push({ file: spare, offset: 0, reason: 'the codebooks cannot be read' });
  return findings;
}
