/** Building files from stretches of others, through two fixed buffers, for compaction and backup. */
import {
  encodeFileHeader,
  FILE_HEADER_BYTES,
  type FileIdentity,
} from '../../format/file-header.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { type Disk, readFullyAsync, unless, writeFully } from './disk.js';
import { RUN_STRIDE, type Runs, runsBetween } from './runs.js';
import { SyncPipeline } from './sync-pipeline.js';

/** All stores share the worker, which cannot be interrupted while it copies a step. */
export const COPY_STEP_BYTES: number = 16 * 1024 * 1024;
/** Making and syncing a file takes about as long as copying this much. */
export const FILE_COST_BYTES: number = 128 * 1024;
const BUFFER_BYTES: number = 512 * 1024;

export interface FileCopy {
  source: string;
  target: string;
  /** Written at the start of the target, if that is not copied. */
  header?: FileIdentity;
  runs: Runs;
  /** Of the target. */
  length: number;
  /** The source is checked when it is used, and rebuilt on doubt, so any part of it may be missing. */
  isDerived?: boolean;
}

/** The part of a copy that fills the target from `start` to `end`. Its runs are only that part's. */
export interface CopyPiece extends FileCopy {
  start: number;
  end: number;
}

/**
 * Deals the copies into steps of about `stepBytes`, and has `takeStep` copy each before the next is
 * dealt. It is given the step's pieces, for `copyPieces`, and the sum of their lengths.
 */
export async function copyInSteps(
  copies: readonly FileCopy[],
  stepBytes: number,
  takeStep: (pieces: CopyPiece[], bytes: number) => Promise<void>,
): Promise<void> {
  const fileCost = (FILE_COST_BYTES * stepBytes) / COPY_STEP_BYTES;
  let step = { pieces: [] as CopyPiece[], bytes: 0, cost: 0 };
  for (const copy of copies) {
    for (let start = 0; start < copy.length; start += stepBytes) {
      const end = Math.min(copy.length, start + stepBytes);
      const cost = Math.max(fileCost, end - start);
      if (step.pieces.length > 0 && step.cost + cost > stepBytes) {
        await takeStep(step.pieces, step.bytes);
        step = { pieces: [], bytes: 0, cost: 0 };
      }
      step.pieces.push({ ...copy, runs: runsBetween(copy.runs, start, end), start, end });
      step.bytes += end - start;
      step.cost += cost;
    }
  }
  if (step.pieces.length > 0) await takeStep(step.pieces, step.bytes);
}

/** Each piece is synced when this returns, but not the name of its file. */
export function copyPieces(disk: Disk, pieces: readonly CopyPiece[]): Promise<void> {
  const copier = new Copier(disk);
  return SyncPipeline.run(disk, async (files) => {
    for (const piece of pieces) {
      const source = unless(['ENOENT'], () => disk.open(piece.source, 'read'));
      if (source === undefined) {
        if (piece.isDerived === true) continue;
        throw new CorruptionError(piece.source, 0, 'the file is missing');
      }
      try {
        const mode = piece.start === 0 ? 'replace' : 'write';
        await files.write(piece.target, mode, (fd) => copier.copy(piece, source, fd));
      } finally {
        disk.close(source);
      }
    }
  });
}

class Copier {
  readonly #disk: Disk;
  readonly #input: Buffer = Buffer.allocUnsafe(BUFFER_BYTES);
  readonly #output: Buffer = Buffer.allocUnsafe(BUFFER_BYTES);

  constructor(disk: Disk) {
    this.#disk = disk;
  }

  async copy(piece: CopyPiece, source: number, target: number): Promise<void> {
    const disk = this.#disk;
    const output = this.#output;
    const { runs, header } = piece;
    const sourceEnd = runs.length === 0 ? 0 : runs.at(-RUN_STRIDE)! + runs.at(-1)!;
    let position = piece.start;
    let used = 0;
    if (position === 0 && header !== undefined) {
      used = encodeFileHeader(header).copy(output, 0, 0, FILE_HEADER_BYTES);
    }

    let input = this.#input.subarray(0, 0);
    let inputStart = 0;
    for (let run = 0; run < runs.length; run += RUN_STRIDE) {
      const end = runs[run]! + runs[run + 2]!;
      for (let from = runs[run]!; from < end;) {
        if (from >= inputStart + input.length) {
          inputStart = from;
          input = await readFullyAsync(
            disk,
            source,
            this.#input.subarray(0, sourceEnd - from),
            from,
          );
          if (input.length === 0 && piece.isDerived === true) break;
          if (input.length === 0)
            throw new CorruptionError(piece.source, from, 'the file is cut short');
        }
        const last = Math.min(end - inputStart, input.length);
        const count = input.copy(output, used, from - inputStart, last);
        from += count;
        used += count;
        if (used < output.length) continue;
        writeFully(disk, target, output, used, position);
        position += used;
        used = 0;
      }
    }
    writeFully(disk, target, output, used, position);
  }
}
