/** Sorts one generation of a log by vBucket, so that its records can be read without the rest of it. */
import type { Run } from '../../format/manifest.js';
import { changesKeys, KeyChanges } from '../../format/order/key-changes.js';
import { ENTRIES_VBUCKET, NO_VBUCKET, RecordHeader } from '../../format/record.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { type CollectionTally, Tallies } from '../../format/summary.js';
import type { StorePlace } from '../folder/store-files.js';
import { type Disk, errnoOf } from '../io/disk.js';
import { SyncPipeline } from '../io/sync-pipeline.js';
import {
  forEachLoggedEntry,
  forEachRecord,
  identifyRecord,
  type LogChain,
  LogReader,
} from '../log-reader.js';
import { type DamagedPlace, openListingDamage } from '../record-check.js';
import { RunWriter } from '../runs/run-writer.js';

/** For each vBucket that has records in the generation, their offsets in order. */
export type LogPlaces = Map<number, Uint32Array>;

export interface LogToDigest {
  chain: LogChain;
  tallies: CollectionTally[];
  /** Where the run of the keys and entries that the log adds and removes is to go. */
  target: StorePlace;
  runId: number;
}

export interface LogDigest {
  places: LogPlaces;
  tallies: CollectionTally[];
  run: Run | undefined;
  /** A record of index entries is damaged, so the run lacks some. */
  hasLostEntries: boolean;
  damage: DamagedPlace[];
}

/** For the store's log. It throws if nothing names a damaged record's key. */
export async function digestLog(disk: Disk, job: LogToDigest): Promise<LogDigest> {
  const damage: DamagedPlace[] = [];
  const reader = await openListingDamage(disk, job.chain, damage);
  const offsets = new Map<number, number[]>();
  const tallies = new Tallies(job.tallies);
  const changes = new KeyChanges();
  const addEntry = (bytes: Buffer, at: number): void => changes.addPacked(bytes, at);
  const header = new RecordHeader();
  let hasLostEntries = false;
  for (const frame of reader.frames()) {
    const { bytes, path } = frame.log;
    forEachRecord(frame, (at, vbucket) => {
      if (vbucket === NO_VBUCKET) return;
      if (vbucket === ENTRIES_VBUCKET)
        return void (hasLostEntries ||= !forEachLoggedEntry(frame, at, addEntry));
      if (!identifyRecord(frame, at, header))
        throw new CorruptionError(path, at, 'bad record header');
      note(offsets, vbucket, at);
      tallies.add(header);
      if (changesKeys(header)) changes.addRecord(header, bytes, at + header.headerLength);
    });
  }
  let run: Run | undefined;
  if (changes.count > 0) {
    await SyncPipeline.run(disk, async (files) => {
      run = await RunWriter.write(disk, files, job.target, job.runId, (writer) =>
        writer.addPage(changes.sortAll(), true),
      );
    });
  }
  return { places: packed(offsets), tallies: tallies.list(), run, hasLostEntries, damage };
}

/** For an earlier backup's log. Damage only leaves records out, since the store has them too. */
export async function placeRecords(
  disk: Disk,
  chain: LogChain,
): Promise<{ places: LogPlaces; nextCommit: number }> {
  const reader = await LogReader.open(disk, chain, () => undefined).catch((error: unknown) =>
    errnoOf(error) === 'EIO' ? undefined : Promise.reject(error),
  );
  const offsets = new Map<number, number[]>();
  for (const frame of reader?.frames() ?? [])
    forEachRecord(frame, (at, vbucket) => vbucket < ENTRIES_VBUCKET && note(offsets, vbucket, at));
  return { places: packed(offsets), nextCommit: reader?.nextCommit ?? chain.firstCommit };
}

function note(offsets: Map<number, number[]>, vbucket: number, at: number): void {
  const share = offsets.get(vbucket);
  if (share === undefined) offsets.set(vbucket, [at]);
  else share.push(at);
}

function packed(offsets: Map<number, number[]>): LogPlaces {
  return new Map([...offsets].map(([vbucket, share]) => [vbucket, Uint32Array.from(share)]));
}
