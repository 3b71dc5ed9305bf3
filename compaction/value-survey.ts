/** The worker's part in reclaiming large values: finding those that are in use, and copying them. */
import { join } from 'node:path';
import type { Segment, ValueFile } from '../format/manifest.js';
import { Trait } from '../format/seqno-index.js';
import { CorruptionError } from '../format/storage-errors.js';
import type { ValueList } from '../format/value-map.js';
import { type KeyedPlace, SEGMENTS_NAME } from '../wal/folder/store-files.js';
import { type Disk, syncDirectory } from '../wal/io/disk.js';
import { SyncPipeline } from '../wal/io/sync-pipeline.js';
import { SegmentHeads } from '../wal/segments/segment-heads.js';
import { listSegment } from '../wal/segments/segment-reader.js';
import { ValueFiles } from '../wal/values/value-files.js';
import { ValueListBuilder, writeValueFile } from '../wal/values/value-writer.js';

export interface ValueSurvey {
  place: KeyedPlace;
  segments: Segment[];
  /** Another copy may mend a damaged head, which then needs its value. */
  hasOtherCopies?: boolean;
}

/** Gives, by generation, the values that the segments point at. */
export async function surveyValues(
  disk: Disk,
  { place, segments, hasOtherCopies }: ValueSurvey,
): Promise<Map<number, ValueList>> {
  const used = new Map<number, ValueListBuilder>();
  for (const [vbucket, segment] of segments.entries()) {
    if (segment.apartBytes === 0) continue;
    const source = { disk, place, vbucket, segment };
    await SegmentHeads.use(source, (heads) =>
      listSegment(source, (entry) => {
        if ((entry.traits & Trait.Apart) === 0) return;
        const reason = heads.read(entry);
        if (reason !== undefined && hasOtherCopies)
          throw new CorruptionError(heads.path, entry.offset, reason);
        // Nothing else can find the value of a record whose head is damaged.
        if (reason !== undefined) return;
        const { valueGeneration, valuePosition, valueLength } = heads.header;
        if (!used.has(valueGeneration)) used.set(valueGeneration, new ValueListBuilder());
        used.get(valueGeneration)!.add(valuePosition, valueLength);
      }),
    );
  }
  return new Map([...used].map(([generation, values]) => [generation, values.finish()]));
}

export interface ValueRewrite {
  place: KeyedPlace;
  source: ValueFile;
  id: number;
  values: ValueList;
}

/** Gives the new file, once it and its name are durable. A damaged value stays just as damaged. */
export async function rewriteValues(
  disk: Disk,
  { place, source, id, values }: ValueRewrite,
): Promise<ValueFile> {
  const { generation } = source;
  let rewritten!: ValueFile;
  await ValueFiles.use(disk, place, (reader) =>
    SyncPipeline.run(disk, async (files) => {
      let room = Buffer.alloc(0);
      rewritten = await writeValueFile(
        disk,
        files,
        place,
        { generation, id, values },
        (origin, length) => {
          const { file, position } = reader.locate([source], {
            valueGeneration: generation,
            valuePosition: origin,
          });
          if (room.length < length) room = Buffer.allocUnsafe(length);
          if (file.read(room, 0, length, position) < length)
            throw new CorruptionError(file.path, position, 'the file is cut short');
          return room.subarray(0, length);
        },
      );
    }),
  );
  await syncDirectory(disk, join(place.folder, SEGMENTS_NAME));
  return rewritten;
}
