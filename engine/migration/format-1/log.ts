/** Sorts the records of format 1's log by vBucket, and reads those of one vBucket back. */
import { VBUCKETS_MAX } from '../../../format/limits.js';
import { type Catalog, decodeCatalog } from '../../../format/manifest.js';
import { NO_VBUCKET, RecordHeader, RecordKind } from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { logFile, type StorePlace } from '../../../wal/folder/store-files.js';
import type { Disk } from '../../../wal/io/disk.js';
import type { DamagedPlace } from '../../../wal/record-check.js';
import { FileBytes } from './file-bytes.js';
import { type ChainReport, followOldChain, type OldChain } from './log-chain.js';
import {
  decodeOldHeader,
  identified,
  oldLengthOf,
  type OldRecord,
  unidentified,
} from './record.js';

/** One vBucket's part of the log. */
export interface LogShare {
  /** For each record: its generation, offset and length, and a `Head` or else its commit number. */
  places: Float64Array;
  bytes: number;
  keyBytes: number;
}

export interface OldLog extends ChainReport {
  /** The last intact one that is newer than the manifest's. */
  catalog: Catalog | undefined;
  /** A damaged catalog record that is newer still. */
  lostCatalog: DamagedPlace | undefined;
  /** By vBucket, NO_VBUCKET among them. */
  shares: Map<number, LogShare>;
  /** Those that it has records of. */
  collectionIds: Set<number>;
}

const PLACE_STRIDE: number = 4;
const Head = { Confirmed: -1, Searched: -2 } as const;

export async function readOldLog(
  disk: Disk,
  { vbuckets = VBUCKETS_MAX, ...chain }: OldChain & { vbuckets?: number },
): Promise<OldLog> {
  const header = new RecordHeader();
  const shares = new Map<number, Omit<LogShare, 'places'> & { places: number[] }>();
  const collectionIds = new Set<number>();
  const misplaced: DamagedPlace[] = [];
  let catalog: Catalog | undefined;
  let lostCatalog: DamagedPlace | undefined;

  const report = await followOldChain(disk, chain, (log, slot, commit, isConfirmed) => {
    const { generation, path: file, bytes } = log;
    const { offset, length, vbucket } = slot;
    const isCatalog = vbucket === NO_VBUCKET;
    if (!isCatalog && vbucket >= vbuckets) {
      return void misplaced.push({ file, offset, reason: `the store has no vBucket ${vbucket}` });
    }
    const hasHead =
      decodeOldHeader(bytes, offset, header) &&
      header.commit === commit &&
      header.vbucket === vbucket &&
      (header.kind === RecordKind.StoreWide) === isCatalog &&
      oldLengthOf(header) === length;
    const head = isConfirmed ? Head.Confirmed : Head.Searched;
    if (!shares.has(vbucket)) shares.set(vbucket, { places: [], bytes: 0, keyBytes: 0 });
    const share = shares.get(vbucket)!;
    share.places.push(generation, offset, length, hasHead ? head : commit);
    share.bytes += length;
    if (hasHead && !isCatalog) {
      share.keyBytes += header.keyLength;
      collectionIds.add(header.collectionId);
    } else if (isCatalog && commit > chain.durableCommit) {
      const record = hasHead && identified(file, offset, header, bytes.subarray(offset), true);
      const found = record && !record.fault ? decodeCatalog(record.value) : undefined;
      catalog = found ?? catalog;
      lostCatalog = found
        ? undefined
        : { file, offset, reason: 'the list of collections cannot be read' };
    }
  });
  const packed = [...shares].map(([vbucket, share]): [number, LogShare] => [
    vbucket,
    { ...share, places: Float64Array.from(share.places) },
  ]);
  const gaps = [...report.gaps, ...misplaced];
  return { ...report, gaps, catalog, lostCatalog, collectionIds, shares: new Map(packed) };
}

export function* oldLogRecords(
  disk: Disk,
  place: StorePlace,
  { places }: LogShare,
): Generator<OldRecord> {
  const header = new RecordHeader();
  for (let at = 0; at < places.length;) {
    const generation = places[at]!;
    const { path } = logFile(place, generation);
    const file = new FileBytes(disk, path, Infinity, 0);
    try {
      for (; places[at] === generation; at += PLACE_STRIDE) {
        const offset = places[at + 1]!;
        const bytes = file.at(offset, places[at + 2]!);
        const head = places[at + 3]!;
        if (head >= 0) yield unidentified(path, offset, bytes, head);
        else if (decodeOldHeader(bytes, 0, header))
          yield identified(path, offset, header, bytes, head === Head.Confirmed);
        else throw new CorruptionError(path, offset, 'two reads of it gave different bytes');
      }
    } finally {
      file.close();
    }
  }
}
