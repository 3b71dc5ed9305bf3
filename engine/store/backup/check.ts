/**
 * Reads back what a backup has written. The copy has the store's bytes at the store's offsets, so
 * damage in it is reported under the name of the store's own file.
 */
import { join, relative } from 'node:path';
import type { Manifest } from '../../../format/manifest.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { KeyedPlace } from '../../../wal/folder/store-files.js';
import { COPY_STEP_BYTES } from '../../../wal/io/file-copy.js';
import type {
  DamagedPlace,
  DamagedRecord,
  SegmentsToJudge,
  Verdict,
} from '../../../wal/record-check.js';
import type { Cancellation } from '../../../wal/tasks/cancellation.js';
import type { Runtime } from '../../runtime/runtime.js';
import { type KnownCollection, LiveCatalog } from '../catalog/catalog.js';

/** A backup's files, before they can be opened. */
export interface Copy {
  runtime: Runtime;
  cancellation: Cancellation;
  place: KeyedPlace;
  manifest: Manifest;
  /** The last commit number in each of the manifest's logs. */
  lastCommits: readonly number[];
}

/** Throws if the copy could not give one of its documents. `folder` is the store's own. */
export async function checkCopy(
  copy: Copy,
  folder: string,
  onDamage: (damage: CorruptionError) => void,
): Promise<void> {
  const inStore = ({ file, offset, reason }: DamagedPlace): CorruptionError =>
    new CorruptionError(join(folder, relative(copy.place.folder, file)), offset, reason);
  const losses = await findLosses(copy, (damage) => onDamage(inStore(damage))).catch(
    (error: unknown) => {
      throw error instanceof CorruptionError ? inStore(error) : error;
    },
  );
  const catalog = new LiveCatalog(copy.manifest.catalog);
  for (const loss of losses.values()) {
    const collection = catalog.byId(loss.collectionId);
    if (collection === undefined) continue;
    throw inStore({ ...loss, reason: lossReason(loss, collection) });
  }
}

export function lossReason(
  { key, reason }: DamagedRecord,
  { scope, name }: KnownCollection,
): string {
  const document = `${key === undefined ? 'a document' : JSON.stringify(key)} in ${scope}.${name}`;
  const remedy = `${key === undefined ? 'settledb verify names it; ' : ''}replace or remove that document and back up again, or salvage the store`;
  return `${reason}, which costs ${document}; ${remedy}`;
}

/** The vBuckets that have a segment, in batches that each keep the shared worker busy only briefly. */
export function* segmentBatches({ segments }: Manifest): Generator<SegmentsToJudge['sources']> {
  let batch: SegmentsToJudge['sources'] = [];
  let bytes = 0;
  for (const [vbucket, segment] of segments.entries()) {
    if (segment.id === 0) continue;
    batch.push({ vbucket, segment });
    if ((bytes += segment.summary.totalBytes) < COPY_STEP_BYTES) continue;
    yield batch;
    [batch, bytes] = [[], 0];
  }
  if (batch.length > 0) yield batch;
}

async function findLosses(
  { runtime, cancellation, place, manifest, lastCommits }: Copy,
  report: (damage: DamagedPlace) => void,
): Promise<Verdict['losses']> {
  let losses: Verdict['losses'] = new Map();
  for (const sources of segmentBatches(manifest)) {
    cancellation.check();
    const verdict = await runtime.runJob('judgeSegments', {
      place,
      sources,
      valueFiles: manifest.valueFiles,
    });
    verdict.places.forEach(report);
    for (const [id, loss] of verdict.losses) losses.set(id, loss);
  }
  let firstCommit = manifest.checkpointedCommit + 1;
  for (const [index, log] of manifest.logs.entries()) {
    cancellation.check();
    const durableCommit = lastCommits[index]!;
    const verdict = await runtime.runJob('judgeLog', {
      chain: { place, logs: [log], firstCommit, durableCommit },
      losses,
    });
    verdict.places.forEach(report);
    losses = verdict.losses;
    firstCommit = durableCommit + 1;
  }
  return losses;
}
