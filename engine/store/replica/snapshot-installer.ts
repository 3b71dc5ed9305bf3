/**
 * Takes a snapshot into a replica: rolls vBuckets back, and adds what they lack to their segments.
 *
 * Invariant: all of it is written beside, or past the end of, what the manifest lists, and takes
 * effect with one save. So a replica is at every moment a whole copy of some point of a history,
 * and may be promoted whenever the transfer is cut off.
 */
import type { KeyOrder } from '../order/key-order.js';
import { join } from 'node:path';
import { FILE_HEADER_BYTES } from '../../../format/file-header.js';
import type { FailoverLog, Segment } from '../../../format/manifest.js';
import { malformed, type Snapshot } from '../../../format/replication.js';
import { emptySummary, Tallies } from '../../../format/summary.js';
import { syncDirectory } from '../../../wal/io/disk.js';
import { COPY_STEP_BYTES, copyInSteps } from '../../../wal/io/file-copy.js';
import { makeSubfolder } from '../../../wal/folder/folder.js';
import type { Piece } from '../../../wal/segments/segment-transfer.js';
import { segmentFile, SEGMENTS_NAME } from '../../../wal/folder/store-files.js';
import { commonSeqno } from '../history/failover-log.js';
import type { VBucket } from '../keys/vbucket.js';
import type { Divergence } from './discarded-writes.js';
import { setAside, type SetAsideDeps } from './set-aside.js';
import { segmentsEdit } from '../../../wal/manifest/version.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { SegmentLock } from '../background/segment-lock.js';
import { amendSegments } from '../keys/segments.js';
import type { RecordCache } from '../keys/record-cache.js';
import type { CasClock } from '../write/cas-clock.js';
import type { WritePath } from '../write/write-path.js';

export interface SnapshotInstallerDeps extends SetAsideDeps {
  health: Health;
  tallies: Tallies;
  casClock: CasClock;
  cache: RecordCache;
  order: KeyOrder;
  path: WritePath;
  segmentLock: SegmentLock;
}

/** The segment that a vBucket is to have. */
interface Draft {
  owner: VBucket;
  segment: Segment;
  /** Its index, if it has one, goes this far. */
  indexedTo: number;
}

/** Use it under the segment lock, with the whole log checkpointed. */
export class SnapshotInstaller {
  readonly #deps: SnapshotInstallerDeps;
  readonly #snapshot: Snapshot;
  readonly #drafts: Map<number, Draft> = new Map();
  #added: Tallies = new Tallies([]);
  #lastCommit: number;

  constructor(deps: SnapshotInstallerDeps, snapshot: Snapshot) {
    const { vbuckets, commits } = deps;
    const { keptSeqnos, segments, cas } = snapshot;
    const fits = ({ id, summary, segment }: VBucket): boolean =>
      keptSeqnos[id]! <= Math.min(summary.highSeqno, segments[id]?.summary?.highSeqno ?? -1) &&
      (keptSeqnos[id] === 0 || keptSeqnos[id]! >= segment.compactedSeqno);
    // The manifest takes these numbers over, and could not be saved with one that no record can hold.
    const isStorable = ({ summary }: Segment): boolean =>
      summary !== null && Math.max(summary.highSeqno, summary.maxDeletedRev) < 2 ** 48;
    if (!cas || !vbuckets.every(fits) || !segments.every(isStorable))
      throw malformed('a snapshot that does not fit this replica');
    this.#deps = deps;
    this.#snapshot = snapshot;
    this.#lastCommit = commits.lastCommit;
  }

  async begin(): Promise<void> {
    const { runtime, versions, vbuckets } = this.#deps;
    const { place } = versions;
    await makeSubfolder(runtime.disk, join(place.folder, SEGMENTS_NAME));
    const id = await versions.newFileId();
    const cut: { vbucket: number; segment: Segment; seqno: number }[] = [];
    for (const owner of vbuckets) {
      const { segment } = owner;
      const seqno = this.#snapshot.keptSeqnos[owner.id]!;
      const isCut = seqno < segment.summary.highSeqno;
      if (!isCut && seqno === this.#snapshot.segments[owner.id]!.summary.highSeqno) continue;
      let draft = structuredClone(segment);
      if (seqno === 0) {
        draft = {
          ...draft,
          id,
          length: 0,
          indexLength: 0,
          summary: emptySummary(),
          purgeSeqno: 0,
          compactedSeqno: 0,
          apartBytes: 0,
        };
      } else if (isCut) {
        draft = { ...draft, id, indexLength: 0, summary: { ...segment.summary, highSeqno: seqno } };
        cut.push({ vbucket: owner.id, segment, seqno });
      }
      const indexedTo = draft.id === id ? FILE_HEADER_BYTES : segment.length;
      this.#drafts.set(owner.id, { owner, segment: draft, indexedTo });
    }

    const lengths = await runtime.runJob('seekSeqnos', { place, sources: cut });
    const copies = cut.map(({ vbucket, segment }, index) => {
      const length = (this.#drafts.get(vbucket)!.segment.length = lengths[index]!);
      const header = segmentFile(place, vbucket, id);
      const runs = Float64Array.of(
        FILE_HEADER_BYTES,
        FILE_HEADER_BYTES,
        length - FILE_HEADER_BYTES,
      );
      return {
        source: segmentFile(place, vbucket, segment.id).path,
        target: header.path,
        header,
        runs,
        length,
      };
    });
    await copyInSteps(copies, COPY_STEP_BYTES, (pieces) => runtime.runJob('copyPieces', pieces));
  }

  async add(pieces: readonly Piece[]): Promise<void> {
    const {
      runtime,
      versions: { place },
    } = this.#deps;
    const drafts = pieces.map(({ vbucket }) => this.#drafts.get(vbucket)!);
    if (drafts.includes(undefined!) || new Set(drafts).size < drafts.length) {
      throw malformed('records of a vBucket that the snapshot does not change');
    }
    const { segments, tallies, lastCommit } = await runtime.runJob('appendPieces', {
      place,
      // Copies, since crossing to another thread would clone the whole message for each.
      pieces: pieces.map(({ vbucket, records }, index) => ({
        vbucket,
        records: new Uint8Array(records),
        segment: drafts[index]!.segment,
      })),
      lastCommit: this.#lastCommit,
    });
    drafts.forEach((draft, index) => (draft.segment = segments[index]!));
    this.#added.merge(tallies, 1);
    this.#lastCommit = lastCommit;
  }

  /**
   * `logs` and `collectionIds` are the source's. `alongside` changes the rest of the store in the
   * same tick as the segments.
   */
  async install(
    logs: readonly FailoverLog[],
    collectionIds: readonly number[],
    alongside: () => void,
  ): Promise<void> {
    const { runtime, health, versions, loader } = this.#deps;
    const { place } = versions;
    const drafts = [...this.#drafts.values()];
    const unborn = drafts.filter(({ segment }) => segment.length === 0);
    await this.add(unborn.map(({ owner }) => ({ vbucket: owner.id, records: new Uint8Array(0) })));
    const needsCensus = drafts.map((draft) => this.#complete(draft)).includes(true);
    if (needsCensus) await this.#takeCensus(drafts, collectionIds);
    await syncDirectory(runtime.disk, join(place.folder, SEGMENTS_NAME));
    const rollback = await setAside(
      this.#deps,
      drafts.flatMap((draft) => this.#divergenceOf(draft, logs)),
    );

    await loader.turns.run(async () => {
      this.#drafts.clear();
      this.#swap(drafts);
      alongside();
    });
    if (rollback !== undefined) health.notify(rollback);
    await versions.apply();

    const marks = drafts.map(({ owner, segment, indexedTo }) => ({
      vbucket: owner.id,
      segment,
      offset: indexedTo,
    }));
    const lengths = await runtime.runJob('extendIndexes', { place, marks });
    const owners = drafts.map(({ owner }) => owner);
    amendSegments(versions, owners, (_, index) => ({ indexLength: lengths[index]! }));
  }

  /** Has the new files removed, unless they have been installed. */
  abandon(): void {
    for (const { owner, segment } of this.#drafts.values()) {
      if (segment.id !== owner.segment.id) this.#deps.versions.abandonSegment(owner.id, segment.id);
    }
  }

  /** The kept seqno does not say: a vBucket is also replaced whole when it has only missed a purge. */
  #divergenceOf({ owner, segment }: Draft, logs: readonly FailoverLog[]): Divergence[] {
    const { id, summary } = owner;
    const common = commonSeqno(
      { log: this.#deps.versions.current.failoverLogs[id]!, highSeqno: summary.highSeqno },
      { log: logs[id]!, highSeqno: segment.summary.highSeqno },
    );
    return common < summary.highSeqno ? [{ vbucket: id, commonSeqno: common, next: segment }] : [];
  }

  /** Returns true if the records did not simply go on from the last, so that their counts do not hold. */
  #complete({ owner, segment }: Draft): boolean {
    const theirs = this.#snapshot.segments[owner.id]!;
    const keptSeqno = this.#snapshot.keptSeqnos[owner.id]!;
    const { summary } = segment;
    if (summary.highSeqno > theirs.summary.highSeqno)
      throw malformed("records beyond the snapshot's end");
    summary.highSeqno = theirs.summary.highSeqno;
    summary.maxDeletedRev = Math.max(summary.maxDeletedRev, theirs.summary.maxDeletedRev);
    segment.purgeSeqno = Math.max(segment.purgeSeqno, theirs.purgeSeqno);
    const hasGaps = theirs.compactedSeqno > keptSeqno;
    if (hasGaps) segment.compactedSeqno = theirs.compactedSeqno;
    const isCut = keptSeqno < owner.summary.highSeqno;
    // A cursor from when this copy was active may be past records that are now gone.
    if (isCut) segment.purgeCommit = ++this.#lastCommit;
    return hasGaps || isCut;
  }

  async #takeCensus(drafts: readonly Draft[], catalogIds: readonly number[]): Promise<void> {
    const { runtime, versions } = this.#deps;
    const { place, current } = versions;
    const collectionIds = [
      ...catalogIds,
      ...current.tallies.map(({ collectionId }) => collectionId),
    ];
    this.#added = new Tallies([]);
    // Only then can a dropped collection come back, whose old records the tallies no longer count.
    const keepsNothing = this.#snapshot.keptSeqnos.every((seqno) => seqno === 0);
    if (keepsNothing) this.#added.merge(current.tallies, -1);
    // In small jobs, since the worker is shared.
    for (let start = 0; start < drafts.length; start += 32) {
      const part = drafts.slice(start, start + 32);
      const censuses = await runtime.runJob('takeCensuses', {
        place,
        collectionIds,
        sources: part.flatMap(({ owner, segment }) =>
          [owner.segment, segment].map((each) => ({ vbucket: owner.id, segment: each })),
        ),
      });
      part.forEach(({ segment }, index) => {
        const [before, after] = censuses.slice(2 * index);
        if (!keepsNothing) this.#added.merge(before!.tallies, -1);
        this.#added.merge(after!.tallies, 1);
        segment.summary = after!.summary;
        segment.apartBytes = after!.apartBytes;
        segment.needsRecount = false;
      });
    }
  }

  #swap(drafts: readonly Draft[]): void {
    const { versions, tallies, casClock, cache, commits, loader, path } = this.#deps;
    const before = versions.current;
    const added = this.#added.list();
    const stored = new Tallies(before.tallies);
    for (const each of [stored, tallies]) each.merge(added, 1);
    const { casSeconds, casNanos } = this.#snapshot.cas;
    casClock.observe(casSeconds, casNanos);
    const isAboveCeiling = casSeconds >= before.casCeiling.casSeconds;

    this.#deps.segmentLock.checkHeld();
    path.log.skipTo(this.#lastCommit);
    commits.skipTo(this.#lastCommit);
    versions.stage({
      ...segmentsEdit(
        before,
        drafts.map(({ owner, segment }) => [owner.id, segment]),
      ),
      tallies: stored.list(),
      ...(drafts.length > 0 && { runs: [], needsOrder: true }),
      checkpointedCommit: this.#lastCommit,
      casCeiling: isAboveCeiling ? { casSeconds: casSeconds + 1, casNanos: 0 } : before.casCeiling,
    });
    for (const { owner, segment } of drafts) {
      owner.replaced(segment);
      loader.forgetDamage(owner);
    }
    cache.clear();
    this.#deps.order.follow();
  }
}
