/** Making runs again from the segments, after damage to one or a change that did not come through the log. */
import { join } from 'node:path';
import type { Run, Segment } from '../../format/manifest.js';
import { KeyChanges } from '../../format/order/key-changes.js';
import { RecordKind } from '../../format/record.js';
import { type KeyedPlace, SEGMENTS_NAME } from '../folder/store-files.js';
import { type Disk, syncDirectory } from '../io/disk.js';
import { SyncPipeline } from '../io/sync-pipeline.js';
import { LastRecords } from '../segments/last-records.js';
import { SegmentHeads } from '../segments/segment-heads.js';
import { listSegment } from '../segments/segment-reader.js';
import { RunWriter } from './run-writer.js';

/** One run is sorted in memory. */
const RUN_MEMORY_BYTES_MAX: number = 64 * 1024 * 1024;

/** A vBucket, and an offset in its segment. */
export interface RebuildMark {
  vbucket: number;
  offset: number;
}

export interface RunRebuild {
  place: KeyedPlace;
  segments: Segment[];
  /** The documents of any other collection are garbage. */
  collectionIds: number[];
  from: RebuildMark;
  id: number;
}

/** Makes one run of the documents' keys from a mark on, and gives the mark for the next if any are left. */
export async function rebuildRun(
  disk: Disk,
  { place, segments, collectionIds, from, id }: RunRebuild,
): Promise<{ run: Run | undefined; next: RebuildMark | undefined }> {
  const kept = new Set(collectionIds);
  const keys = new KeyChanges();
  let next: RebuildMark | undefined;
  for (
    let { vbucket, offset } = from;
    vbucket < segments.length && next === undefined;
    vbucket++, offset = 0
  ) {
    const source = { disk, place, vbucket, segment: segments[vbucket]! };
    if (source.segment.id === 0) continue;
    const last = await LastRecords.of(source);
    await SegmentHeads.use(source, (heads) =>
      listSegment(source, (entry) => {
        if (next !== undefined || entry.offset < offset) return;
        if (entry.kind !== RecordKind.Mutation || !kept.has(entry.collectionId) || !last.has(entry))
          return;
        if (keys.memoryBytes > RUN_MEMORY_BYTES_MAX) next = { vbucket, offset: entry.offset };
        else keys.addRecord(heads.demand(entry), heads.bytes, heads.keyAt);
      }),
    );
  }
  if (keys.count === 0) return { run: undefined, next };
  let run: Run | undefined;
  await SyncPipeline.run(disk, async (files) => {
    run = await RunWriter.write(disk, files, place, id, (writer) =>
      writer.addPage(keys.sortAll(), false),
    );
  });
  await syncDirectory(disk, join(place.folder, SEGMENTS_NAME));
  return { run, next };
}
