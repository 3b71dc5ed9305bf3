/** Walks a run's blocks without its directory, and carries on past those that are damaged. */
import { FILE_HEADER_BYTES, saltOf } from '../../format/file-header.js';
import type { Run } from '../../format/manifest.js';
import {
  BLOCK_BYTES_MAX,
  decodeBlock,
  decodeDirectory,
  likelyBlockLength,
} from '../../format/order/run-block.js';
import { compareKeys, type KeyPage, marksRemoval } from '../../format/order/sort-key.js';
import { runFile, type StorePlace } from '../../wal/folder/store-files.js';
import type { Disk } from '../../wal/io/disk.js';
import { FileWindow } from '../../wal/io/file-window.js';
import type { FileFindings } from './findings.js';
import { openChecked } from './open-file.js';

export interface RunPiece {
  offset: number;
  length: number;
  /** Undefined for a stretch in which no block can be read. */
  page: KeyPage | undefined;
}

export async function* walkBlocks(
  window: FileWindow,
  salt: number,
  end: number,
): AsyncGenerator<RunPiece> {
  let readTo = FILE_HEADER_BYTES;
  for (let offset = readTo; offset < end;) {
    const bytes =
      window.peek(offset, BLOCK_BYTES_MAX) ?? (await window.from(offset, BLOCK_BYTES_MAX));
    const length = likelyBlockLength(bytes, 0) ?? 0;
    const page = decodeBlock(bytes.subarray(0, length), salt, offset);
    if (page === undefined) {
      offset++;
      continue;
    }
    if (offset > readTo) yield { offset: readTo, length: offset - readTo, page: undefined };
    yield { offset, length, page };
    readTo = offset += length;
  }
  if (end > readTo) yield { offset: readTo, length: end - readTo, page: undefined };
}

/** Gives the blocks that can be read of a run that the manifest lists, and reports all that is wrong with it. */
export async function* checkedPages(
  disk: Disk,
  place: StorePlace,
  run: Run,
  findings: FileFindings,
): AsyncGenerator<KeyPage, undefined> {
  const file = runFile(place, run.id);
  const fd = await openChecked(disk, file, run.length, findings);
  if (fd === undefined) return;
  try {
    const { directoryOffset } = run;
    const salt = saltOf(file);
    const size = disk.size(fd);
    let isSound = size >= run.length;
    // One fault brings others with it, so only a run's first is reported.
    const report = (offset: number, reason: string): void => {
      if (isSound) findings.damage(file.path, offset, reason);
      isSound = false;
    };
    const window = new FileWindow(disk, fd, run.length);
    const stored = await window.from(directoryOffset, run.length - directoryOffset);
    const directory = decodeDirectory(Buffer.from(stored), salt, directoryOffset);
    if (directory === undefined) report(directoryOffset, 'bad directory of keys');

    const counted = { blocks: 0, keys: 0, removals: 0 };
    let previous: { bytes: Buffer; at: number } | undefined;
    for await (const { offset, page } of walkBlocks(
      window,
      salt,
      Math.min(size, directoryOffset),
    )) {
      if (page === undefined) {
        report(offset, 'bad block of keys');
        continue;
      }
      const { bytes, starts } = page;
      const block = counted.blocks++;
      const isListed =
        directory?.offsets[block] === offset &&
        compareKeys(directory.bytes, directory.starts[block]!, bytes, starts[0]!) === 0;
      if (!isListed) report(offset, 'the directory lists another block here');
      for (const at of starts) {
        if (previous !== undefined && compareKeys(previous.bytes, previous.at, bytes, at) >= 0)
          report(offset, 'the keys are out of order');
        previous = { bytes, at };
        counted.keys++;
        if (marksRemoval(bytes, at)) counted.removals++;
      }
      yield page;
    }
    if (counted.blocks !== directory?.starts.length)
      report(directoryOffset, 'the directory lists other blocks than the run has');
    if (counted.keys !== run.keys || counted.removals !== run.removals)
      report(
        0,
        `it has ${counted.keys} keys and ${counted.removals} removals, and the manifest counts ${run.keys} and ${run.removals}`,
      );
  } finally {
    disk.close(fd);
  }
}
