/** Gives a backup one run with a store's keys and index entries, and no trace of those that are gone. */
import type { Run } from '../../format/manifest.js';
import type { StorePlace } from '../folder/store-files.js';
import type { Disk } from '../io/disk.js';
import { SyncPipeline } from '../io/sync-pipeline.js';
import { copyMerged } from '../runs/run-merge.js';
import { pagesOfRun } from '../runs/run-reader.js';
import { RunWriter } from '../runs/run-writer.js';

export interface RunsToGather {
  /** Oldest first. */
  sources: { place: StorePlace; run: Run }[];
  target: StorePlace;
  id: number;
  /** The keys of any other space are garbage. */
  spaces: number[];
}

/** Undefined if no key is left. The run is synced when this returns, but not its name. */
export async function gatherRuns(
  disk: Disk,
  { sources, target, id, spaces }: RunsToGather,
): Promise<Run | undefined> {
  const lanes = sources.map(({ place, run }) => pagesOfRun(disk, place, run));
  let gathered: Run | undefined;
  try {
    await SyncPipeline.run(disk, async (files) => {
      gathered = await RunWriter.write(disk, files, target, id, (writer) =>
        copyMerged(lanes, { keepsRemovals: false, spaces }, writer),
      );
    });
  } finally {
    for (const pages of lanes) await pages.return(undefined);
  }
  return gathered;
}
