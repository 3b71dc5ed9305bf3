/** Merging the newest runs into one, so that a scan has few to look through. */
import { join } from 'node:path';
import type { Run } from '../../format/manifest.js';
import { compareKeys, type KeyPage, marksRemoval, spaceOf } from '../../format/order/sort-key.js';
import { SEGMENTS_NAME, type StorePlace } from '../folder/store-files.js';
import { type Disk, syncDirectory } from '../io/disk.js';
import { SyncPipeline } from '../io/sync-pipeline.js';
import { pagesOfRun } from './run-reader.js';
import { RunWriter } from './run-writer.js';

/** A run is merged once the newer ones have this many times its keys. So a key is rewritten about log₃ times. */
const NEWER_KEYS_PER_KEY: number = 1.75;
const REMOVAL_SHARE_MAX: number = 1 / 4;
const RUNS_MAX: number = 12;

/** The index of the oldest run that should be merged with all after it, if any. */
export function mergeStart(runs: readonly Run[]): number | undefined {
  const sum = (some: readonly Run[], field: 'keys' | 'removals'): number =>
    some.reduce((total, run) => total + run[field], 0);
  if (sum(runs, 'removals') > REMOVAL_SHARE_MAX * sum(runs, 'keys')) return 0;
  const start = runs.findIndex(
    ({ keys }, index) => sum(runs.slice(index + 1), 'keys') >= NEWER_KEYS_PER_KEY * keys,
  );
  if (start !== -1) return start;
  return runs.length > RUNS_MAX ? RUNS_MAX - 1 : undefined;
}

export interface RunMerge {
  place: StorePlace;
  /** Oldest first. */
  runs: Run[];
  id: number;
  /** False if there is no older run, whose keys a removal would have to hide. */
  keepsRemovals: boolean;
  /** The keys of any other space are garbage. */
  spaces: number[];
}

/** One run's next key. */
interface Lane {
  pages: AsyncGenerator<KeyPage, undefined>;
  page: KeyPage;
  index: number;
  at: number;
}

/** Gives the new run, once it and its name are durable, or undefined if no key is left. */
export async function mergeRuns(disk: Disk, merge: RunMerge): Promise<Run | undefined> {
  const { place, runs, id } = merge;
  const sources = runs.map((run) => pagesOfRun(disk, place, run));
  let merged: Run | undefined;
  try {
    await SyncPipeline.run(disk, async (files) => {
      merged = await RunWriter.write(disk, files, place, id, (writer) =>
        copyMerged(sources, merge, writer),
      );
    });
  } finally {
    for (const pages of sources) await pages.return(undefined);
  }
  await syncDirectory(disk, join(place.folder, SEGMENTS_NAME));
  return merged;
}

/** Gives `writer` each key in order, as the newest source that has it marks it. The sources are oldest first. */
export async function copyMerged(
  sources: Lane['pages'][],
  { keepsRemovals, spaces }: Pick<RunMerge, 'keepsRemovals' | 'spaces'>,
  writer: Pick<RunWriter, 'add'>,
): Promise<void> {
  const kept = new Set(spaces);
  // Newest first, so that of equal keys the first one counts.
  const lanes: Lane[] = [];
  for (const pages of sources.toReversed()) {
    const { value: page } = await pages.next();
    if (page !== undefined) lanes.push({ pages, page, index: 0, at: page.starts[0]! });
  }
  const lowest: Lane[] = [];
  while (lanes.length > 0) {
    let count = 1;
    lowest[0] = lanes[0]!;
    for (let index = 1; index < lanes.length; index++) {
      const lane = lanes[index]!;
      const order = compareKeys(lane.page.bytes, lane.at, lowest[0]!.page.bytes, lowest[0]!.at);
      if (order < 0) count = 0;
      if (order <= 0) lowest[count++] = lane;
    }
    const { page, at } = lowest[0]!;
    if ((keepsRemovals || !marksRemoval(page.bytes, at)) && kept.has(spaceOf(page.bytes, at)))
      writer.add(page.bytes, at);

    for (let index = 0; index < count; index++) {
      const lane = lowest[index]!;
      if (++lane.index === lane.page.starts.length) {
        const { value: next } = await lane.pages.next();
        if (next === undefined) lanes.splice(lanes.indexOf(lane), 1);
        else lane.page = next;
        lane.index = 0;
      }
      lane.at = lane.page.starts[lane.index]!;
    }
  }
}
