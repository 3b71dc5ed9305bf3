/**
 * Lists what one log, segment, run or value file holds, as its bytes have it. It consults no manifest and takes no
 * lock, so it does not judge whether bad bytes are damage or the end of an unfinished write.
 */
import { basename, dirname, extname, join } from 'node:path';
import { formatCas } from '../../format/cas.js';
import { InvalidArgumentError } from '../../format/errors.js';
import {
  FILE_HEADER_BYTES,
  type FileIdentity,
  FileKind,
  saltOf,
} from '../../format/file-header.js';
import {
  findFrameHeader,
  FRAME_HEADER_BYTES,
  type FrameHeader,
  frameLength,
  hasIntactDirectory,
} from '../../format/log-frame.js';
import { Coding, NO_VBUCKET, RecordKind } from '../../format/record.js';
import { type Disk, readFile } from '../../wal/io/disk.js';
import { unpaddedLength } from '../../wal/log-padding.js';
import { indexFile, LOG_NAME, SEGMENTS_FILE_NAME } from '../../wal/folder/store-files.js';
import { UnsupportedFormatError } from '../../format/storage-errors.js';
import { OLD_VERSION } from '../migration/format-1/file-header.js';
import { FileFindings } from './findings.js';
import { forgivingDisk } from './forgiving-disk.js';
import { runItems } from './inspect-run.js';
import { valueItems } from './inspect-values.js';
import type { Item } from './item.js';
import { walkSegment } from './segment-walk.js';
import { type Hole, recordHeaderAt, searchRecord, seeRecord, type Sighting } from './sighting.js';
import { numbersIn, readHeader, storeIdIn } from './survey.js';

const KIND_NAMES: ReadonlyMap<number, string> = new Map(
  Object.entries(RecordKind).map(([name, kind]) => [
    kind,
    name.replace(/\B[A-Z]/g, '-$&').toLowerCase(),
  ]),
);

const CODING_NAMES: ReadonlyMap<number, string> = new Map([
  [Coding.Dictionary, 'dictionary'],
  [Coding.Shaped, 'shaped'],
]);
const KIND_BY_EXTENSION: ReadonlyMap<string, number> = new Map([
  ['.log', FileKind.Log],
  ['.seg', FileKind.Segment],
  ['.run', FileKind.Run],
  ['.val', FileKind.Values],
]);

export async function* inspectFile(plain: Disk, path: string): AsyncGenerator<Item> {
  const disk = forgivingDisk(plain, () => undefined);
  const stored = await readHeader(disk, path);
  if (stored?.version === OLD_VERSION) {
    throw new UnsupportedFormatError(
      `${path} has format ${OLD_VERSION}, which only settledb 0.1.0 inspects. "settledb verify" and "settledb salvage" read its store as it is, and any other command migrates it`,
    );
  }
  const identity = stored ?? (await identityByName(disk, path));
  if (identity === undefined || ![...KIND_BY_EXTENSION.values()].includes(identity.kind)) {
    throw new InvalidArgumentError(`${path} is not a settledb log, segment, run or value file`);
  }
  const { storeId, vbucket, fileId } = identity;
  const fault = stored === undefined ? 'bad file header' : undefined;
  if (identity.kind === FileKind.Log) {
    yield { offset: 0, type: 'log', store: storeId, generation: fileId, fault };
    yield* logItems(path, (await readFile(disk, path)) ?? Buffer.alloc(0), saltOf(identity));
    return;
  }
  if (identity.kind !== FileKind.Segment) {
    const isRun = identity.kind === FileKind.Run;
    yield { offset: 0, type: isRun ? 'run' : 'values', store: storeId, id: fileId, fault };
    const fd = disk.open(path, 'read');
    try {
      yield* (isRun ? runItems : valueItems)(disk, fd, { ...identity, path });
    } finally {
      disk.close(fd);
    }
    return;
  }
  yield { offset: 0, type: 'segment', store: storeId, vbucket, id: fileId, fault };
  const index = indexFile({ folder: '', storeId }, vbucket, fileId);
  index.path = join(dirname(path), basename(index.path));
  const files = { segment: { ...identity, path }, index, listed: undefined, hashSeed: undefined };
  for await (const seen of walkSegment(disk, files, new FileFindings())) yield itemOf(seen);
}

/** For a file whose header is damaged: its name and its neighbours say what the header said. */
async function identityByName(disk: Disk, path: string): Promise<FileIdentity | undefined> {
  const name = basename(path);
  const isLog = LOG_NAME.test(name);
  const kind = KIND_BY_EXTENSION.get(extname(name));
  if (kind === undefined || !(isLog || SEGMENTS_FILE_NAME.test(name))) return undefined;
  const storeId = (await storeIdIn(disk, isLog ? dirname(path) : dirname(dirname(path)))) ?? '';
  const numbers = numbersIn(name);
  return numbers && { ...numbers, storeId, kind };
}

function* logItems(file: string, bytes: Buffer, salt: number): Generator<Item> {
  let frame = findFrameHeader(bytes, FILE_HEADER_BYTES, salt);
  yield* recordItems(file, bytes, FILE_HEADER_BYTES, frame?.offset ?? bytes.length);
  while (frame !== undefined) {
    const recordsAt = frame.offset + FRAME_HEADER_BYTES;
    const end = frame.offset + frameLength(frame);
    const isWhole = hasIntactDirectory(bytes, frame);
    // The header of a failed write may promise more than it got, and hide what replaced it.
    const next = findFrameHeader(bytes, isWhole ? end : recordsAt, salt);
    const limit = next?.offset ?? bytes.length;
    const fault = end > limit ? 'the frame is cut short' : 'bad frame directory';
    yield frameItem(frame, isWhole ? undefined : fault);
    yield* recordItems(file, bytes, recordsAt, Math.min(recordsAt + frame.recordsLength, limit));
    yield* recordItems(file, bytes, end, next?.offset ?? unpaddedLength(bytes));
    frame = next;
  }
}

function* recordItems(file: string, bytes: Buffer, from: number, to: number): Generator<Item> {
  for (let at = from; at < to;) {
    const found = searchRecord(bytes, at, to, () => true) ?? to;
    if (found > at) yield { offset: at, type: 'unreadable', bytes: found - at };
    if (found === to) return;
    const header = recordHeaderAt(bytes, found)!;
    yield itemOf(seeRecord(file, found, bytes, found, header, true));
    at = found + header.length;
  }
}

function frameItem(frame: FrameHeader, fault: string | undefined): Item {
  const { offset, count, firstCommit, durableCommit } = frame;
  const bytes = frameLength(frame);
  return { offset, type: 'frame', bytes, records: count, firstCommit, durableCommit, fault };
}

function holeItem({ offset, length, entry, fault }: Hole): Item {
  if (entry === undefined) return { offset, type: 'unreadable', bytes: length };
  const { kind, collectionId, seqno, commit, expiry } = entry;
  return { offset, type: KIND_NAMES.get(kind)!, collectionId, seqno, commit, expiry, fault };
}

function itemOf(seen: Sighting): Item {
  const { offset, header, fault } = seen;
  if (header === undefined) return holeItem(seen);
  const { vbucket, seqno, commit, rev, datatype, expiry, valueLength: valueBytes } = header;
  const type = KIND_NAMES.get(header.kind)!;
  if (header.kind === RecordKind.StoreWide)
    return {
      offset,
      type: vbucket === NO_VBUCKET ? 'catalog' : 'index-entries',
      commit,
      valueBytes,
      fault,
    };
  return {
    offset,
    type,
    key: seen.key.toString(),
    collectionId: header.collectionId,
    vbucket,
    seqno,
    commit,
    rev,
    cas: formatCas(header.casSeconds, header.casNanos),
    flags: header.flags,
    datatype,
    expiry,
    valueBytes,
    coding: CODING_NAMES.get(header.coding),
    codebook: header.codebook || undefined,
    valueGeneration: header.isInValueFile ? header.valueGeneration : undefined,
    valueOrigin: header.isInValueFile ? header.valuePosition : undefined,
    borrowedFrom: header.isBorrowing ? header.valueOffsetFrom(offset) : undefined,
    fault,
  };
}
