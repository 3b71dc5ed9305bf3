/** Brings a sink from wherever it is to this store's last checkpoint, out of the segments. */
import type { SegmentMark } from '../../wal/segment-transfer.js';
import { indexFile, segmentFile } from '../../wal/store-files.js';
import type { StoreParts } from '../store/store-parts.js';
import type { SendWindow } from './send-window.js';

const MESSAGE_BYTES: number = 2 * 1024 * 1024;
/** Each is a sync on the sink. */
const PIECES_PER_MESSAGE_MAX: number = 256;

/** Gives the commit number and the seqnos that the sink will then be at. */
export async function sendSnapshot(
  { state, path }: StoreParts,
  window: SendWindow,
  commonSeqnos: readonly number[],
  checksValues: boolean,
): Promise<{ commit: number; seqnos: number[] }> {
  const { runtime, place, pins, manifest, casClock } = state;
  // So that the snapshot is nowhere older than what the sink has, and takes no write away from it.
  await path.checkpoint();
  const commit = manifest.state.checkpointedCommit;
  const segments = manifest.state.segments.map((segment) => ({ ...segment }));
  // A sink from before the purge could have documents whose tombstones it will never be sent.
  const keptSeqnos = commonSeqnos.map((seqno, id) =>
    seqno < segments[id]!.purgeSeqno ? 0 : seqno,
  );
  const sources = segments
    .map((segment, vbucket) => ({ vbucket, segment, seqno: keptSeqnos[vbucket]! }))
    .filter(({ segment, seqno }) => segment.summary.highSeqno > seqno);
  const paths = sources.flatMap(({ vbucket, segment }) =>
    [segmentFile, indexFile].map((fileOf) => fileOf(place, vbucket, segment.id).path),
  );

  for (const each of paths) pins.pin(each);
  try {
    const cas = { casSeconds: casClock.casSeconds, casNanos: casClock.casNanos };
    const snapshot = { keptSeqnos, segments, cas };
    window.send({
      start: { logs: manifest.state.failoverLogs, catalog: state.catalog.current, snapshot },
    });
    const offsets = await runtime.runJob('seekSeqnos', { place, sources });
    let marks: SegmentMark[] = sources.map(({ vbucket, segment }, index) => ({
      vbucket,
      segment,
      offset: offsets[index]!,
    }));
    while ((marks = marks.filter(({ segment, offset }) => offset < segment.length)).length > 0) {
      await window.opened();
      const next = marks.slice(0, PIECES_PER_MESSAGE_MAX);
      const pieces = await runtime.runJob('readPieces', {
        place,
        marks: next,
        bytesMax: MESSAGE_BYTES,
        checksValues,
      });
      pieces.forEach(({ records }, index) => (next[index]!.offset += records.length));
      window.send(
        { segmentData: { pieces } },
        pieces.reduce((sum, { records }) => sum + records.length, 0),
      );
    }
    window.send({ snapshotEnd: {} });
  } finally {
    for (const each of paths) pins.unpin(each);
  }
  return { commit, seqnos: segments.map(({ summary }) => summary.highSeqno) };
}
