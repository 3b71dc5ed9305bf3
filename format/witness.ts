/**
 * The witness says how far the log has been synced, so that a log which is cut short is known for
 * damaged and is not taken for one that a crash tore. It follows the file header:
 *
 *     0  u32 checksum of the rest, salted     10  u48 commit number
 *     4  u48 branch id                        16  u32 the oldest generation of the log
 */
import { isSealed, seal } from './checksum.js';
import { putU32, putU48, u32At, u48At } from './integers.js';

export const WITNESS_BYTES: number = 20;

export interface Witness {
  /** The claim holds only for a store whose newest branch this is. */
  branch: number;
  durableCommit: number;
  /** Without a manifest, this tells the log's generations from those that are kept for their values. */
  oldestGeneration: number;
}

export function encodeWitness(witness: Witness, salt: number, into: Buffer): void {
  putU48(into, 4, witness.branch);
  putU48(into, 10, witness.durableCommit);
  putU32(into, 16, witness.oldestGeneration);
  seal(into, 0, WITNESS_BYTES, salt);
}

export function decodeWitness(bytes: Buffer, salt: number): Witness | undefined {
  if (!isSealed(bytes, 0, WITNESS_BYTES, salt)) return undefined;
  return {
    branch: u48At(bytes, 4),
    durableCommit: u48At(bytes, 10),
    oldestGeneration: u32At(bytes, 16),
  };
}
