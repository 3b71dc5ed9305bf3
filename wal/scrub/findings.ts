import { CorruptionError } from '../../format/storage-errors.js';
import { errnoOf } from '../io/disk.js';
import type { DamagedPlace } from '../record-check.js';

/** Names a record wherever checkpoints and compactions move it, and on every copy of its history. */
export interface RecordId {
  vbucket: number;
  seqno: number;
}

export interface Finding extends DamagedPlace {
  /** The record that it is part of, if that is known. */
  record?: RecordId;
}

export interface Scrubbed {
  findings: Finding[];
  readBytes: number;
}

/** Opening a file costs about as much as reading this much of one. */
export const FILE_COST_BYTES: number = 16 * 1024;

/** The damage that a failed read at this place stands for. Any other error is thrown. */
export function damageOf(error: unknown, path: string, position: number): DamagedPlace {
  if (error instanceof CorruptionError)
    return { file: error.file, offset: error.offset, reason: error.reason };
  if (errnoOf(error) !== 'EIO') throw error;
  return { file: path, offset: position, reason: 'the disk cannot read this block' };
}

export function errorAt({ file, offset, reason }: DamagedPlace): CorruptionError {
  return new CorruptionError(file, offset, reason);
}
