/**
 * Works out the bytes that this copy first wrote for a record, from another copy's record. Two copies'
 * heads differ only in the commit number, and in where the value lies.
 */
import { u32At } from '../../../format/integers.js';
import { isPrepare, POINTER_BYTES, RecordHeader } from '../../../format/record.js';
import { Trait } from '../../../format/seqno-index.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { CommitPositions } from '../../../wal/commit-positions.js';
import { type Patch, readPart } from '../../../wal/io/file-patch.js';
import type { Pointer } from '../../../wal/values/value-files.js';
import { UNKNOWN_KIND } from '../keys/log-tail.js';
import {
  encodeHead,
  type Head,
  headIn,
  type Listed,
  type StoredRevisions,
  type StoredRevisionsDeps,
} from './stored-revisions.js';

export interface RestorerDeps extends StoredRevisionsDeps {
  commits: CommitPositions;
}

/** An intact record, as another copy has sent it. */
export interface Donation extends Head {
  value: Buffer;
}

export interface Restoration extends Head {
  /** For the value, and then for the head, so that no head comes right before its value. */
  patches: [Patch, Patch];
}

export function donationIn(bytes: Buffer): Donation | undefined {
  const head = headIn(bytes);
  if (head === undefined || head.header.isApart || head.header.length !== bytes.length)
    return undefined;
  const value = bytes.subarray(head.header.headLength);
  return head.header.matchesValue(value, 0) ? { ...head, value } : undefined;
}

export class Restorer {
  readonly #deps: RestorerDeps;
  readonly #revisions: StoredRevisions;

  constructor(deps: RestorerDeps, revisions: StoredRevisions) {
    this.#deps = deps;
    this.#revisions = revisions;
  }

  /** For a damaged head in a segment that points into a value file. Undefined for any other record. */
  async findPointer(listed: Listed, donation: Donation): Promise<Pointer | undefined> {
    const { runtime, versions } = this.#deps;
    const { entry, tailIndex, path, position } = listed;
    if (tailIndex !== undefined || (entry.traits & Trait.Apart) === 0) return undefined;
    if (this.#revisions.headOf(listed) !== undefined) return undefined;
    const stored = Buffer.concat(
      [readPart(runtime.disk, path, position, entry.length)],
      entry.length,
    );
    const at = entry.length - donation.key.length - POINTER_BYTES;
    const left = { valueGeneration: u32At(stored, at), valuePosition: u32At(stored, at + 4) };
    const head = encodeHead({ ...donation, header: headerFor(donation, entry.commit, left) });
    if (u32At(head, 0) === u32At(stored, 0) || this.#pointsAt(left, donation.value)) return left;
    const isNamed = ({ generation }: { generation: number }): number =>
      +(generation === left.valueGeneration);
    const files = versions.current.valueFiles.toSorted((a, b) => isNamed(b) - isNamed(a));
    const [key, value] = [new Uint8Array(donation.key), new Uint8Array(donation.value)];
    for (const file of files) {
      const search = { place: versions.place, listed: file, key, value };
      const found = await runtime.runJob('searchValue', search);
      if (found !== undefined) return found;
    }
    return undefined;
  }

  /** Undefined if too little is known of how this copy had stored the record. */
  restore(
    listed: Listed,
    donation: Donation,
    pointer: Pointer | undefined,
  ): Restoration | undefined {
    const { key, value } = donation;
    const header =
      this.#revisions.headOf(listed)?.header ??
      (listed.tailIndex === undefined
        ? headerFor(donation, listed.entry.commit, pointer)
        : this.#loggedHeader(listed, listed.tailIndex, donation));
    if (header === undefined) return undefined;
    const head = encodeHead({ header, key });
    const { path, position, entry, tailIndex } = listed;
    const isAsLogged = tailIndex === undefined || entry.kind === UNKNOWN_KIND;
    if ((isAsLogged ? header.length : header.checkpointedLength) !== entry.length) return undefined;
    const valueSpot = this.#revisions.spotOfValue(listed, header);
    const patches: Restoration['patches'] = [
      { ...valueSpot, bytes: value },
      { path, position, bytes: head },
    ];
    return { header, key, patches };
  }

  #loggedHeader(listed: Listed, tailIndex: number, donation: Donation): RecordHeader | undefined {
    const { vbucket, entry, path, position } = listed;
    const commit = this.#deps.commits.commitAt(vbucket.tail.positionAt(tailIndex));
    const header = headerFor(donation, commit, undefined);
    encodeHead({ ...donation, header });
    const borrows =
      entry.kind === UNKNOWN_KIND
        ? header.length !== entry.length
        : (entry.traits & Trait.Apart) !== 0;
    if (!borrows) return header;
    for (let index = tailIndex - 1; index >= 0; index--) {
      if (!isPrepare(vbucket.tailEntry(index).kind)) continue;
      const prepare = this.#revisions.inTail(vbucket, index);
      if (prepare.path !== path) break;
      const lender = this.#revisions.headOf(prepare)?.header;
      if (lender?.casSeconds !== header.casSeconds || lender.casNanos !== header.casNanos) continue;
      header.borrow(position - lender.valueOffsetFrom(prepare.position));
      return header;
    }
    return undefined;
  }

  #pointsAt(pointer: Pointer, value: Buffer): boolean {
    try {
      const { path, position } = this.#revisions.spotOf(pointer);
      return readPart(this.#deps.runtime.disk, path, position, value.length).equals(value);
    } catch (error) {
      if (error instanceof CorruptionError) return false;
      throw error;
    }
  }
}

function headerFor({ header }: Head, commit: number, pointer: Pointer | undefined): RecordHeader {
  return Object.assign(new RecordHeader(), header, { commit }, pointer);
}
