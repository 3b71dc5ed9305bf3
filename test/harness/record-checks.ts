/** What a closed store's segments rely on in its other files: runs, large values and codebooks. */
import { isDeepStrictEqual } from 'node:util';
import { LiveCatalog } from '../../engine/store/index.js';
import { FILE_HEADER_BYTES } from '../../format/file-header.js';
import { hashKey } from '../../format/key-hash.js';
import type { Manifest } from '../../format/manifest.js';
import {
  marksRemoval,
  packedAt,
  PACKING_BYTES,
  SPACE_BYTES,
  spaceOf,
} from '../../format/order/sort-key.js';
import { Coding, isProvisional, type RecordHeader, RecordKind } from '../../format/record.js';
import { type KeyedPlace, segmentFile } from '../../wal/folder/store-files.js';
import type { Disk } from '../../wal/io/disk.js';
import { readSpareCodebooks } from '../../wal/manifest/spare-codebooks.js';
import { pagesOfRun } from '../../wal/runs/run-reader.js';
import { scanSegment } from '../../wal/segments/segment-reader.js';
import { ValueFiles } from '../../wal/values/value-files.js';
import type { StorageCounts } from './storage-counts.js';
import { during, Violation } from './violation.js';

export async function checkRecords(
  disk: Disk,
  place: KeyedPlace,
  manifest: Manifest,
  counts: StorageCounts,
): Promise<void> {
  const catalog = new LiveCatalog(manifest.catalog);
  /** Each document's vBucket and hash, by its collection's id and its key. */
  const documents = new Map<string, string>();
  const codings = new Set<number>();
  const usedCodebooks = new Map<number, number>();

  await ValueFiles.use(disk, place, async (values) => {
    for (const [vbucket, segment] of manifest.segments.entries()) {
      if (segment.id === 0) continue;
      const { path } = segmentFile(place, vbucket, segment.id);
      let apartBytes = 0;
      const visit = (header: RecordHeader, bytes: Buffer, keyAt: number): void => {
        const { kind, collectionId, keyLength } = header;
        if (header.isApart) {
          values.read(manifest.valueFiles, header, true);
          apartBytes += header.weight;
        }
        if (!catalog.has(collectionId)) return;
        checkHasCodebook(manifest, header, path);
        codings.add(header.coding);
        if (header.codebook !== 0) usedCodebooks.set(header.codebook, collectionId);
        if (isProvisional(kind)) return;
        const id = `${collectionId}/${bytes.toString('utf8', keyAt, keyAt + keyLength)}`;
        const hash = hashKey(place.hashSeed, collectionId, bytes, keyAt, keyLength);
        if (kind === RecordKind.Mutation) documents.set(id, `${vbucket} ${hash}`);
        else documents.delete(id);
      };
      await during(`reading the values that ${path} points at`, () =>
        scanSegment({ disk, place, vbucket, segment }, FILE_HEADER_BYTES, visit),
      );
      if (apartBytes !== segment.apartBytes) {
        const message = `${path} points at ${apartBytes} bytes of large records, and the manifest says ${segment.apartBytes}`;
        throw new Violation('index', message);
      }
    }
  });
  if (!manifest.needsOrder)
    checkSameKeys(await keysOfRuns(disk, place, manifest, catalog), documents);
  if (!isDeepStrictEqual((await readSpareCodebooks(disk, place)) ?? [], manifest.codebooks))
    throw new Violation('index', "the spare codebooks are not the manifest's");

  const { runs, valueFiles } = manifest;
  counts.shaped += Number(codings.has(Coding.Shaped));
  counts.packed += Number(codings.has(Coding.Dictionary));
  counts.retrained += Number(hasRepeat([...usedCodebooks.values()]));
  counts.equalHashes += Number(hasRepeat([...documents.values()]));
  counts.severalRuns += Number(runs.length > 1);
  counts.keptGenerations += Number(valueFiles.some(({ id }) => id === 0));
  counts.valueFiles += Number(valueFiles.some(({ id }) => id !== 0));
}

function checkHasCodebook({ codebooks }: Manifest, header: RecordHeader, path: string): void {
  const { codebook, collectionId, seqno } = header;
  const listed = codebooks.find(({ number }) => number === codebook);
  if (codebook === 0 || listed?.collectionId === collectionId) return;
  const message = `seqno ${seqno} of ${path} needs codebook ${codebook}, which its collection lacks`;
  throw new Violation('index', message);
}

async function keysOfRuns(
  disk: Disk,
  place: KeyedPlace,
  { runs }: Manifest,
  catalog: LiveCatalog,
): Promise<Set<string>> {
  const keys = new Set<string>();
  for (const run of runs) {
    for await (const { bytes, starts } of pagesOfRun(disk, place, run)) {
      for (const at of starts) {
        const space = spaceOf(bytes, at);
        const id = `${space}/${packedAt(bytes, at).subarray(PACKING_BYTES + SPACE_BYTES)}`;
        if (marksRemoval(bytes, at)) keys.delete(id);
        else if (catalog.has(space)) keys.add(id);
      }
    }
  }
  return keys;
}

function checkSameKeys(inRuns: ReadonlySet<string>, inSegments: ReadonlyMap<string, string>): void {
  for (const id of [...inRuns, ...inSegments.keys()]) {
    if (inRuns.has(id) === inSegments.has(id)) continue;
    const [has, lacks] = inRuns.has(id) ? ['runs', 'segments'] : ['segments', 'runs'];
    throw new Violation('index', `the ${has} have the document ${id}, and the ${lacks} do not`);
  }
}

function hasRepeat(items: readonly unknown[]): boolean {
  return new Set(items).size < items.length;
}
