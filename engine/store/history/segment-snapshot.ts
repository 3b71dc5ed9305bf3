/** The segments of one version, for a copy that the log can no longer bring up to date. */
import type { CasParts } from '../../../format/cas.js';
import { FileKind } from '../../../format/file-header.js';
import type { Snapshot } from '../../../format/replication.js';

import type { KeyedPlace } from '../../../wal/folder/store-files.js';
import type { Pin, Versions } from '../../../wal/manifest/versions.js';
import type { Piece, ReadPiece } from '../../../wal/segments/segment-transfer.js';
import type { RecordId } from '../../../wal/scrub/findings.js';
import type { Runtime } from '../../runtime/runtime.js';

const MESSAGE_BYTES: number = 2 * 1024 * 1024;
/** Each piece costs the receiving copy a sync. */
const PIECES_PER_MESSAGE_MAX: number = 256;

/** Decides what becomes of damage that is about to be sent. Either call may reject, which ends the snapshot. */
export interface DamageScreen {
  /** Resolves to true if the values are to be sent as they are, and to false if they should be read again. */
  passes(damaged: readonly RecordId[]): Promise<boolean>;
  /** Resolves if a head that could not be read should be read again. */
  mend(error: unknown): Promise<void>;
}

export class SegmentSnapshot {
  /** What the other copy needs to know before the records come. */
  readonly outline: Snapshot;
  /** The other copy then has the history up to this commit number. */
  readonly commit: number;
  readonly #runtime: Runtime;
  readonly #place: KeyedPlace;
  readonly #pin: Pin;

  /** `commonSeqnos` says how far the other copy has each vBucket's history already. */
  constructor(
    runtime: Runtime,
    versions: Versions,
    commonSeqnos: readonly number[],
    cas: CasParts,
  ) {
    const { segments, checkpointedCommit } = versions.current;
    // A copy from before a purge could have documents whose tombstones it will never be sent.
    const keptSeqnos = commonSeqnos.map((seqno, id) =>
      seqno < segments[id]!.purgeSeqno ? 0 : seqno,
    );
    this.outline = {
      keptSeqnos,
      segments,
      cas: { casSeconds: cas.casSeconds, casNanos: cas.casNanos },
    };
    this.commit = checkpointedCommit;
    this.#runtime = runtime;
    this.#place = versions.place;
    this.#pin = versions.pin(
      ({ kind, vbucket, holdsValues }) =>
        holdsValues ??
        ((kind === FileKind.Segment || kind === FileKind.Index) && this.#hasNews(vbucket)),
    );
  }

  /** Gives the records that the other copy lacks, a message at a time. `whenReady` comes before each read. */
  async *pieces(screen: DamageScreen, whenReady: () => Promise<void>): AsyncGenerator<Piece[]> {
    const { keptSeqnos, segments } = this.outline;
    const place = this.#place;
    const sources = segments
      .map((segment, vbucket) => ({ vbucket, segment, seqno: keptSeqnos[vbucket]! }))
      .filter(({ vbucket }) => this.#hasNews(vbucket));
    const offsets = await this.#runtime.runJob('seekSeqnos', { place, sources });
    let marks = sources.map(({ vbucket, segment }, at) => ({
      vbucket,
      segment,
      offset: offsets[at]!,
    }));
    while ((marks = marks.filter(({ segment, offset }) => offset < segment.length)).length > 0) {
      await whenReady();
      const next = marks.slice(0, PIECES_PER_MESSAGE_MAX);
      const request = {
        place,
        valueFiles: this.#pin.version.valueFiles,
        marks: next,
        bytesMax: MESSAGE_BYTES,
      };
      const pieces = await this.#runtime
        .runJob('readPieces', request)
        .catch((error: unknown) => screen.mend(error));
      if (pieces === undefined || !(await screen.passes(pieces.flatMap(damagedIn)))) continue;
      pieces.forEach(({ offset }, index) => (next[index]!.offset = offset));
      yield pieces;
    }
  }

  release(): void {
    this.#pin.release();
  }

  #hasNews(vbucket: number): boolean {
    const { keptSeqnos, segments } = this.outline;
    return segments[vbucket]!.summary.highSeqno > keptSeqnos[vbucket]!;
  }
}

function damagedIn({ vbucket, damagedSeqnos }: ReadPiece): RecordId[] {
  return damagedSeqnos.map((seqno) => ({ vbucket, seqno }));
}
