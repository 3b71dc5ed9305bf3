/** What a read of a key's record gives. */
import type { CachedFile } from '../../../wal/io/descriptor-cache.js';
import type { VBucket } from '../keys/vbucket.js';
import { StoredRecord } from './stored-record.js';

export type Later<Result> = Result | Promise<Result>;

/** A key's current record, whose head has been checked. */
export class FoundRecord extends StoredRecord {
  /** This and the fields after `hash` are set only if the value has yet to be read. */
  owner!: VBucket;
  hash: number = 0;
  /** The file that has the head. Undefined for a record from the cache. */
  file: CachedFile | undefined;
  /** The owner's counts when the read began. */
  moves: number = 0;
  shown: number = 0;
  /** It is worth a place in the cache. */
  isKept: boolean = false;

  /** False if its value has yet to be read, and may no longer be where the head says. */
  get isUsable(): boolean {
    return this.value !== undefined || this.isWhole || this.moves === this.owner.moves;
  }

  /** One that outlasts the next read. */
  copy(): FoundRecord {
    const own = Object.assign(new FoundRecord(this.decoding), this);
    own.bytes = Buffer.from(
      this.bytes.subarray(this.at, this.at + (this.isWhole ? this.length : this.headLength)),
    );
    own.at = 0;
    own.filledTo = own.bytes.length;
    if (this.value !== this.bytes) return own;
    own.value = own.bytes;
    own.valueAt = own.headLength;
    return own;
  }
}
