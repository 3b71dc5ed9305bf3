/** Damage to a store's files that no crash explains. */
import { basename, join } from 'node:path';
import { FILE_HEADER_BYTES, FileKind } from '../../../format/file-header.js';
import { decodeManifest } from '../../../format/manifest.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { valueMapBytes } from '../../../format/value-map.js';
import {
  CODEBOOKS_NAME,
  filesOf as listedFiles,
  MANIFEST_NAMES,
  valueFile,
  WITNESS_NAME,
} from '../../../wal/folder/store-files.js';
import { unless } from '../../../wal/io/disk.js';
import type { Random } from '../random.js';
import type { RotTarget } from '../storage-counts.js';
import { Content } from './content.js';
import { FileSystem } from './file-system.js';
import { filesOf, type Image, type Inode, syncedFile } from './image.js';
import { STORE_FOLDER } from './machine.js';
import { SECTOR_SIZES } from './power-cut.js';

const LOST_RUN_TEXT: string = 'a run that the harness has overwritten';
const TARGET_OF_KIND: Readonly<Record<number, RotTarget>> = {
  [FileKind.Log]: 'log',
  [FileKind.Segment]: 'segment',
  [FileKind.Index]: 'index',
  [FileKind.Run]: 'run',
};
const HARMS = [
  'flipped bit',
  'zeroed sector',
  'garbled sector',
  'misplaced sector',
  'cut',
] as const;

interface Spot {
  target: RotTarget;
  path: string;
  /** No byte outside these is harmed. The default is the whole file. */
  part?: [start: number, end: number];
}

export interface Rot {
  image: Image;
  target: RotTarget;
  damage: string;
}

/** Damages one place in the store of `image`. Each kind of place that it has is as likely as any other. */
export function rot(image: Image, random: Random): Rot {
  const files = new FileSystem(image);
  const bytesOf = (path: string): Buffer | undefined =>
    unless(['ENOENT'], () => files.file(files.findFile(path, 'open')).cached.bytes);
  const spots = spotsOf(bytesOf).filter(({ path }) => bytesOf(path)?.length);
  const target = random.pick([...new Set(spots.map((spot) => spot.target))]);
  const { path, part } = random.pick(spots.filter((spot) => spot.target === target));

  let bytes = Buffer.from(bytesOf(path)!);
  // Most of a log that is being appended to is the zeros that it is padded with.
  const [start, end] = part ?? [0, bytes.findLastIndex((byte) => byte !== 0) + 1];
  const at = random.integer(start, Math.max(start, end - 1));
  const sectorBytes = random.pick(SECTOR_SIZES);
  const sectorOf = (whole: Buffer, offset: number): Buffer =>
    whole.subarray(offset - (offset % sectorBytes)).subarray(0, sectorBytes);
  const sector = part === undefined ? sectorOf(bytes, at) : bytes.subarray(start, end);

  const harm = random.pick(HARMS.filter((each) => each !== 'cut' || part === undefined));
  if (harm === 'flipped bit') bytes[at]! ^= 1 << random.integer(0, 7);
  else if (harm === 'zeroed sector') sector.fill(0);
  else if (harm === 'garbled sector') random.bytes(sector.length).copy(sector);
  else if (harm === 'cut') bytes = bytes.subarray(0, at);
  else {
    const source = bytesOf(random.pick(spots).path)!;
    sectorOf(source, random.integer(0, source.length - 1)).copy(sector);
  }
  const damaged = withContents(image, [[files.findFile(path, 'open'), bytes]]);
  return { image: damaged, target, damage: `a ${harm} at offset ${at} of ${path}` };
}

/** Each run keeps its name and its length, so the checks of what is synced still hold. */
export function loseRuns(image: Image): Image {
  const runs = filesOf(image.nodes).filter(
    ({ path, file }) => path.endsWith('.run') && file.unsynced.length === 0,
  );
  return withContents(
    image,
    runs.map(({ inode, file }) => [inode, Buffer.alloc(file.cached.length, LOST_RUN_TEXT)]),
  );
}

/** Gives a function that says whether an error is about a run of `image` that `loseRuns` has struck. */
export function lostRunTest(image: Image): (error: unknown) => boolean {
  const names = filesOf(image.nodes)
    .filter(({ path, file }) => path.endsWith('.run') && file.cached.bytes.includes(LOST_RUN_TEXT))
    .map(({ path }) => basename(path));
  return (error) => error instanceof CorruptionError && names.includes(basename(error.file));
}

function spotsOf(bytesOf: (path: string) => Buffer | undefined): Spot[] {
  const inStore = (target: RotTarget, name: string): Spot => ({
    target,
    path: join(STORE_FOLDER, name),
  });
  const manifests = MANIFEST_NAMES.map((name) => inStore('manifest', name));
  const { path: manifestPath } = manifests[0]!;
  const manifest = decodeManifest(bytesOf(manifestPath)!, manifestPath);
  const place = { folder: STORE_FOLDER, storeId: manifest.storeId };
  const maps = manifest.valueFiles
    .filter(({ id }) => id !== 0)
    .flatMap((listed) => {
      const length = valueMapBytes(listed.count);
      return [FILE_HEADER_BYTES, listed.length - length].map((start): Spot => ({
        target: 'valueMap',
        path: valueFile(place, listed).path,
        part: [start, start + length],
      }));
    });
  return [
    ...manifests,
    inStore('codebooks', CODEBOOKS_NAME),
    inStore('witness', WITNESS_NAME),
    ...maps,
    ...listedFiles(place, manifest).map(({ path, kind, holdsValues }): Spot => ({
      target: holdsValues ? 'values' : TARGET_OF_KIND[kind]!,
      path,
    })),
  ];
}

function withContents(image: Image, contents: readonly [Inode, Buffer][]): Image {
  const nodes = new Map(image.nodes);
  for (const [inode, bytes] of contents) nodes.set(inode, syncedFile(Content.of(bytes)));
  return { ...image, nodes };
}
