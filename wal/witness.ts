/**
 * The witness file of an open store. It is written after each sync of the log and before any caller
 * hears of that sync, and is never synced itself.
 *
 * Invariant: whatever it says is true, though a power cut may leave it behind the log or take it
 * away. So nothing depends on it, except knowing a log that has lost its end for a damaged one.
 */
import { encodeFileHeader, FILE_HEADER_BYTES, saltOf } from '../format/file-header.js';
import type { Manifest } from '../format/manifest.js';
import { decodeWitness, encodeWitness, type Witness, WITNESS_BYTES } from '../format/witness.js';
import { type StoreFile, type StorePlace, witnessFile } from './folder/store-files.js';
import { type Disk, errnoOf, readFile, writeFully } from './io/disk.js';

export class WitnessWriter {
  readonly #disk: Disk;
  readonly #file: StoreFile;
  readonly #salt: number;
  readonly #bytes: Buffer;
  readonly #claim: Buffer;
  #fd: number | undefined;

  constructor(disk: Disk, place: StorePlace) {
    this.#disk = disk;
    this.#file = witnessFile(place);
    this.#salt = saltOf(this.#file);
    this.#bytes = Buffer.concat([encodeFileHeader(this.#file)], FILE_HEADER_BYTES + WITNESS_BYTES);
    this.#claim = this.#bytes.subarray(FILE_HEADER_BYTES);
  }

  /** `version` must have been saved since the store's newest branch began. */
  note({ branches, logs }: Manifest, durableCommit: number): void {
    const witness = {
      branch: branches.at(-1)!.id,
      durableCommit,
      oldestGeneration: logs[0]!.generation,
    };
    encodeWitness(witness, this.#salt, this.#claim);
    try {
      this.#fd ??= this.#disk.open(this.#file.path, 'write');
      writeFully(this.#disk, this.#fd, this.#bytes, this.#bytes.length, 0);
    } catch (error) {
      // Trouble with the disk will show at the next frame, where it matters.
      if (errnoOf(error) === undefined) throw error;
    }
  }

  close(): void {
    if (this.#fd !== undefined) this.#disk.close(this.#fd);
    this.#fd = undefined;
  }

  /** For a store whose manifest says that it is closed, and so gives the length of its log. */
  async remove(): Promise<void> {
    this.close();
    await this.#disk.remove(this.#file.path).catch(() => undefined);
  }
}

/** Undefined if the file is missing or cannot be read. */
export async function readWitness(disk: Disk, place: StorePlace): Promise<Witness | undefined> {
  const file = witnessFile(place);
  const bytes = await readFile(disk, file.path, FILE_HEADER_BYTES + WITNESS_BYTES).catch(
    (error: unknown) => (errnoOf(error) === 'EIO' ? undefined : Promise.reject(error)),
  );
  return bytes && decodeWitness(bytes.subarray(FILE_HEADER_BYTES), saltOf(file));
}

/** The commit number up to which the manifest or the witness says that the log was synced. */
export async function claimedCommit(
  disk: Disk,
  place: StorePlace,
  manifest: Manifest,
): Promise<number> {
  const witness = manifest.closed ? undefined : await readWitness(disk, place);
  const isOfThisHistory = witness !== undefined && witness.branch === manifest.branches.at(-1)?.id;
  return Math.max(manifest.durableCommit, isOfThisHistory ? witness.durableCommit : 0);
}
