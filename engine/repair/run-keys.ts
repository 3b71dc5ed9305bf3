/**
 * The keys that the runs give for the documents as of the checkpoint, by vBucket. They are compared
 * with the segments' by a digest. Only a vBucket that is damaged or differs needs the keys themselves.
 */
import { randomInt } from 'node:crypto';
import { hashKey, vbucketOf } from '../../format/key-hash.js';
import type { Manifest } from '../../format/manifest.js';
import { KeyChanges } from '../../format/order/key-changes.js';
import { PACKING_BYTES, packedAt, SPACE_BYTES, spaceOf } from '../../format/order/sort-key.js';
import type { StorePlace } from '../../wal/folder/store-files.js';
import type { Disk } from '../../wal/io/disk.js';
import { copyMerged } from '../../wal/runs/run-merge.js';
import { FileFindings } from './findings.js';
import { checkedPages } from './run-walk.js';

/** One more pass over the runs loads the keys of as many vBuckets as fit in this. */
const LOADED_BYTES_MAX: number = 32 * 1024 * 1024;
const KEY_OVERHEAD_BYTES: number = PACKING_BYTES + SPACE_BYTES + 4;
const SEEDS: readonly [number, number] = [randomInt(2 ** 31), randomInt(2 ** 31)];

export interface DocumentKey {
  collectionId: number;
  key: Buffer;
}

/** Of a set of keys, whatever their order. */
export class Digest {
  bytes: number = 0;
  #first: number = 0;
  #second: number = 0;

  add({ collectionId, key }: DocumentKey): void {
    this.bytes += KEY_OVERHEAD_BYTES + key.length;
    this.#first = (this.#first + hashKey(SEEDS[0], collectionId, key, 0, key.length)) | 0;
    this.#second = (this.#second + hashKey(SEEDS[1], collectionId, key, 0, key.length)) | 0;
  }

  equals(other: Digest): boolean {
    return (
      this.bytes === other.bytes && this.#first === other.#first && this.#second === other.#second
    );
  }
}

export interface RunSource {
  disk: Disk;
  place: StorePlace;
  manifest: Manifest;
  /** The keys of any other collection are garbage. */
  collectionIds: number[];
}

export class RunKeys {
  /** If not, the keys are those that could be read, and some may be of removed documents. */
  isSound: boolean = true;
  readonly #source: RunSource;
  readonly #digests: Digest[];
  #loaded: Map<number, KeyChanges> = new Map();

  /** Checks every run. */
  static async read(source: RunSource, findings: FileFindings): Promise<RunKeys> {
    const keys = new RunKeys(source);
    const damageBefore = findings.damageCount;
    await keys.#visit(findings, (vbucket, each) => keys.#digests[vbucket]!.add(each));
    keys.isSound = findings.damageCount === damageBefore;
    return keys;
  }

  private constructor(source: RunSource) {
    this.#source = source;
    this.#digests = source.manifest.segments.map(() => new Digest());
  }

  areExactly(vbucket: number, keys: Iterable<DocumentKey>): boolean {
    const digest = new Digest();
    for (const each of keys) digest.add(each);
    return digest.equals(this.#digests[vbucket] ?? new Digest());
  }

  /** Ask for the vBuckets in rising order. */
  async of(vbucket: number): Promise<Iterable<DocumentKey>> {
    if (!this.#loaded.has(vbucket)) await this.#loadFrom(vbucket);
    const keys = this.#loaded.get(vbucket)!;
    const { bytes, starts } = keys.slice(0, keys.count);
    return {
      *[Symbol.iterator]() {
        for (const at of starts) yield documentKeyAt(bytes, at);
      },
    };
  }

  async #loadFrom(first: number): Promise<void> {
    const loaded = (this.#loaded = new Map([[first, new KeyChanges()]]));
    let bytes = this.#digests[first]?.bytes ?? 0;
    for (let next = first + 1; next < this.#digests.length; next++) {
      if ((bytes += this.#digests[next]!.bytes) > LOADED_BYTES_MAX) break;
      loaded.set(next, new KeyChanges());
    }
    await this.#visit(new FileFindings(), (vbucket, { collectionId, key }) =>
      loaded.get(vbucket)?.add(collectionId, key, 0, key.length, false),
    );
  }

  async #visit(
    findings: FileFindings,
    visit: (vbucket: number, key: DocumentKey) => void,
  ): Promise<void> {
    const { disk, place, manifest, collectionIds } = this.#source;
    const sources = manifest.runs.map((run) => checkedPages(disk, place, run, findings));
    const add = (bytes: Buffer, at: number): void => {
      const each = documentKeyAt(bytes, at);
      visit(vbucketOf(each.key, each.key.length, manifest.settings.vbuckets), each);
    };
    try {
      await copyMerged(sources, { keepsRemovals: false, spaces: collectionIds }, { add });
    } finally {
      for (const pages of sources) await pages.return(undefined);
    }
  }
}

export function documentKeyAt(bytes: Buffer, at: number): DocumentKey {
  const key = packedAt(bytes, at).subarray(PACKING_BYTES + SPACE_BYTES);
  return { collectionId: spaceOf(bytes, at), key };
}
