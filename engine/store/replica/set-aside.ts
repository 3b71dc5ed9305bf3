/**
 * Saves the writes that a rollback is about to take from a copy, as files that a user can read.
 *
 * Invariant: the files and their names are durable before the rollback is, and settledb never
 * removes them.
 */
import type { ValueFiles } from '../../../wal/values/value-files.js';
import { isUtf8 } from 'node:buffer';
import { basename, join } from 'node:path';
import { decodeRecordHeader } from '../../../format/record.js';
import { CorruptionError, RollbackError } from '../../../format/storage-errors.js';
import {
  type Disk,
  syncDirectory,
  unless,
  withFile,
  writeFullyAsync,
} from '../../../wal/io/disk.js';
import { makeSubfolder } from '../../../wal/folder/folder.js';
import { TEMPORARY_SUFFIX } from '../../../wal/folder/store-files.js';
import { type Decoding, StoredRecord } from '../read/stored-record.js';
import {
  type DiscardedWrite,
  type DiscardedWritesDeps,
  type Divergence,
  findDiscardedWrites,
} from './discarded-writes.js';
import type { CommitPositions } from '../../../wal/commit-positions.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import type { Runtime } from '../../runtime/runtime.js';

export const SET_ASIDE_NAME: string = 'set-aside';
const EXTENSION: string = '.jsonl';
const PIECE_LENGTH: number = 4 * 1024 * 1024;

export interface SetAsideDeps extends DiscardedWritesDeps {
  runtime: Runtime;
  versions: Versions;
  commits: CommitPositions;
  values: ValueFiles;
  decoding: Decoding;
}

/** Each kind of line has a file of its own, so that `settledb import` can take the documents. */
type LineKind = 'documents' | 'removals' | 'damaged';

/**
 * The whole log must be checkpointed, and the segments must stay as they are meanwhile. Gives the
 * error to report once the rollback has happened, unless it costs no write.
 */
export async function setAside(
  deps: SetAsideDeps,
  divergences: readonly Divergence[],
): Promise<RollbackError | undefined> {
  const { disk, pacer } = deps.runtime;
  const folder = join(deps.versions.place.folder, SET_ASIDE_NAME);
  const files = new Map<LineKind, LineFile>();
  let writes = 0;
  for (const divergence of divergences) {
    for (const write of await findDiscardedWrites(deps, divergence)) {
      const [kind, line] = lineOf(deps, divergence.vbucket, write);
      if (writes++ === 0) await makeSubfolder(disk, folder);
      // Every rollback raises the commit number, so only a repeat of one that failed reuses a name.
      const path = join(folder, `${deps.commits.lastCommit}-${kind}${EXTENSION}`);
      if (!files.has(kind)) files.set(kind, new LineFile(disk, path));
      await files.get(kind)!.add(JSON.stringify(line));
      await pacer.pause();
    }
  }
  if (writes === 0) return undefined;
  for (const file of files.values()) await file.finish();
  await syncDirectory(disk, folder);
  const paths = [...files.values()].map(({ path }) => path);
  return new RollbackError(
    `a rollback has taken ${writes === 1 ? '1 write' : `${writes} writes`} that the active copy lacks out of ${deps.versions.place.folder}, and set them aside in ${paths.map((path) => join(SET_ASIDE_NAME, basename(path))).join(' and ')} there`,
    paths,
  );
}

/** The paths of the files that rollbacks have left in a store's folder. */
export function setAsideFiles(disk: Disk, storeFolder: string): string[] {
  const folder = join(storeFolder, SET_ASIDE_NAME);
  return (unless(['ENOENT'], () => disk.list(folder)) ?? [])
    .filter((name) => name.endsWith(EXTENSION))
    .sort()
    .map((name) => join(folder, name));
}

/** A document's line is one that an export could have. */
function lineOf(deps: SetAsideDeps, vbucket: number, write: DiscardedWrite): [LineKind, object] {
  const { scope, name } = deps.catalog.byId(write.collectionId)!;
  const place = { collection: `${scope}.${name}`, key: write.key };
  if (write.document === undefined) return ['removals', place];

  const bytes = Buffer.alloc(write.document.length);
  deps.vbuckets[vbucket]!.segmentReader.read(bytes, 0, bytes.length, write.document.offset);
  const document = write.key === undefined ? undefined : documentIn(deps, bytes);
  if (document === undefined) return ['damaged', { ...place, record: bytes.toString('base64') }];
  const { flags, expiry, body, xattrs } = document;
  // An escaped control character takes six bytes, which could pass the import's line limit.
  const isText = isUtf8(body) && !/[^\P{Cc}\t\r\n]/u.test(body.toString());
  return [
    'documents',
    {
      ...place,
      flags,
      ...(expiry === 0 ? {} : { expiry }),
      ...(xattrs.length === 0 ? {} : { xattrs }),
      ...(isText ? { text: body.toString() } : { base64: body.toString('base64') }),
    },
  ];
}

/** Undefined if the record is damaged. */
function documentIn(
  { versions, values, decoding }: SetAsideDeps,
  bytes: Buffer,
): { flags: number; expiry: number; body: Buffer; xattrs: string[][] } | undefined {
  const record = new StoredRecord(decoding);
  record.placeHead(bytes, 0, bytes.length);
  if (!decodeRecordHeader(bytes, 0, record)) return undefined;
  const isIntact = record.isApart
    ? record.takeValue(values.read(versions.current.valueFiles, record, false), 0)
    : record.takeValue();
  if (!isIntact) return undefined;
  try {
    const { flags, expiry, body } = record;
    return {
      flags,
      expiry,
      body,
      xattrs: [...record.xattrs].map(([key, text]) => [key, text.toString()]),
    };
  } catch (error) {
    if (error instanceof CorruptionError) return undefined;
    throw error;
  }
}

/** It gets its name only once it is whole. No descriptor stays open between calls. */
class LineFile {
  readonly path: string;
  readonly #disk: Disk;
  #piece: string = '';
  #writtenBytes: number = 0;

  constructor(disk: Disk, path: string) {
    this.#disk = disk;
    this.path = path;
  }

  async add(line: string): Promise<void> {
    this.#piece += `${line}\n`;
    if (this.#piece.length >= PIECE_LENGTH) await this.#writePiece();
  }

  async finish(): Promise<void> {
    await this.#writePiece();
    await this.#disk.rename(this.path + TEMPORARY_SUFFIX, this.path);
  }

  /** A failed write-back is sure to be reported only on the descriptor that wrote, so each piece is synced. */
  async #writePiece(): Promise<void> {
    const disk = this.#disk;
    const bytes = Buffer.from(this.#piece);
    const mode = this.#writtenBytes === 0 ? 'replace' : 'write';
    await withFile(disk, this.path + TEMPORARY_SUFFIX, mode, async (fd) => {
      await writeFullyAsync(disk, fd, bytes, this.#writtenBytes);
      await disk.sync(fd);
    });
    this.#piece = '';
    this.#writtenBytes += bytes.length;
  }
}
