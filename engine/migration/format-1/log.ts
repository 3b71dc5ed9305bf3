/** Sorts the records of format 1's log by vBucket, and reads those of one vBucket back. */
import { VBUCKETS_MAX } from '../../../format/limits.js';
import { type Catalog, decodeCatalog } from '../../../format/manifest.js';
import { NO_VBUCKET, RecordHeader, RecordKind } from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { logFile, type StorePlace } from '../../../wal/folder/store-files.js';
import type { Disk } from '../../../wal/io/disk.js';
import type { DamagedPlace } from '../../../wal/record-check.js';
import { FileBytes } from './file-bytes.js';
import { followOldChain, type OldChain } from './log-chain.js';
import {
  decodeOldHeader,
  identified,
  oldLengthOf,
  type OldRecord,
  unidentified,
} from './record.js';

/** One vBucket's part of the log. */
export interface LogShare {
  /** For each record: its generation, offset and length, and 1 if its head is intact. */
  places: Uint32Array;
  bytes: number;
  keyBytes: number;
}

export interface OldLog {
  lastCommit: number;
  tornBytes: number;
  /** The last intact one that is newer than the manifest's. */
  catalog: Catalog | undefined;
  /** A damaged catalog record that is newer still. */
  lostCatalog: (DamagedPlace & { commit: number }) | undefined;
  shares: Map<number, LogShare>;
  /** Those that it has records of. */
  collectionIds: Set<number>;
  /** Damage that has cost nothing. */
  harmless: DamagedPlace[];
  /** Where records of unknown vBuckets are gone, all of them before `gapsEndAt`. */
  gaps: DamagedPlace[];
  gapsEndAt: number;
}

const PLACE_STRIDE: number = 4;

export async function readOldLog(
  disk: Disk,
  { vbuckets = VBUCKETS_MAX, ...chain }: OldChain & { vbuckets?: number },
): Promise<OldLog> {
  const header = new RecordHeader();
  const shares = new Map<number, Omit<LogShare, 'places'> & { places: number[] }>();
  const found: Omit<OldLog, 'lastCommit' | 'tornBytes' | 'shares'> = {
    catalog: undefined,
    lostCatalog: undefined,
    collectionIds: new Set(),
    harmless: [],
    gaps: [],
    gapsEndAt: 0,
  };
  const gap = (place: DamagedPlace, nextCommit: number): void => {
    found.gaps.push(place);
    found.gapsEndAt = Math.max(found.gapsEndAt, nextCommit);
  };
  const end = await followOldChain(disk, chain, {
    gap,
    harmless: (place) => void found.harmless.push(place),
    record({ generation, path: file, bytes }, { offset, length, vbucket }, commit) {
      const hasHead =
        decodeOldHeader(bytes, offset, header) &&
        header.commit === commit &&
        header.vbucket === vbucket &&
        (header.kind === RecordKind.Catalog) === (vbucket === NO_VBUCKET) &&
        oldLengthOf(header) === length;
      if (vbucket === NO_VBUCKET) {
        const record = hasHead && identified(file, offset, header, bytes.subarray(offset));
        const catalog = record && !record.fault ? decodeCatalog(record.value) : undefined;
        const place = { file, offset, reason: 'the list of collections cannot be read' };
        if (catalog === undefined) found.harmless.push(place);
        if (commit <= chain.durableCommit) return;
        found.catalog = catalog ?? found.catalog;
        found.lostCatalog = catalog === undefined ? { ...place, commit } : undefined;
      } else if (vbucket >= vbuckets) {
        gap({ file, offset, reason: `the store has no vBucket ${vbucket}` }, commit);
      } else {
        if (!shares.has(vbucket)) shares.set(vbucket, { places: [], bytes: 0, keyBytes: 0 });
        const share = shares.get(vbucket)!;
        share.places.push(generation, offset, length, hasHead ? 1 : 0);
        share.bytes += length;
        if (!hasHead) return;
        share.keyBytes += header.keyLength;
        found.collectionIds.add(header.collectionId);
      }
    },
  });
  const packed = [...shares].map(([vbucket, share]): [number, LogShare] => [
    vbucket,
    { ...share, places: Uint32Array.from(share.places) },
  ]);
  return { ...found, ...end, shares: new Map(packed) };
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
        if (places[at + 3] === 0) yield unidentified(path, offset, bytes);
        else if (decodeOldHeader(bytes, 0, header)) yield identified(path, offset, header, bytes);
        else throw new CorruptionError(path, offset, 'two reads of it gave different bytes');
      }
    } finally {
      file.close();
    }
  }
}
