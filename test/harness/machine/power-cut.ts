/**
 * What a disk holds after losing power. Without a sync nothing is ordered: not two writes, not the
 * sectors of one write, not a file's size and its bytes, not two names in a directory.
 *
 * The one thing assumed is that writing part of a sector never harms the rest of it.
 */
import type { Random } from '../random.js';
import { Content } from './content.js';
import {
  type DirectoryNode,
  type FileChange,
  type FileNode,
  type Image,
  type Inode,
  type Names,
  type Node,
  ROOT,
  syncedDirectory,
  syncedFile,
  withFileChanges,
  withNameChanges,
} from './image.js';

export const SECTOR_SIZES: readonly number[] = [512, 4096];

/** How much of a file's or a directory's unsynced changes reached the disk. */
type Fate = 'none' | 'all' | 'first-few' | 'any';
const FATES: readonly Fate[] = ['none', 'all', 'first-few', 'any', 'any'];

export function cutPower(image: Image, random: Random): Image {
  // Mostly each file meets its own fate, but the extremes would then be rare.
  const shared = random.chance(0.2) ? random.pick(FATES) : undefined;
  return rebuild(
    image,
    (file) => tornContent(file, image.freed, random, shared),
    (directory) => survivingNames(directory, random, shared),
  );
}

/** The least that a power cut can leave. */
export function syncedPart(image: Image): Image {
  return rebuild(
    image,
    (file) => file.durable,
    (directory) => directory.durable,
  );
}

function rebuild(
  image: Image,
  contentOf: (file: FileNode) => Content,
  namesOf: (directory: DirectoryNode) => Names,
): Image {
  const nodes = new Map<Inode, Node>();
  const visit = (inode: Inode): void => {
    const node = image.nodes.get(inode)!;
    if (node.kind === 'file') return void nodes.set(inode, syncedFile(contentOf(node)));
    const names = namesOf(node);
    nodes.set(inode, syncedDirectory(names));
    names.forEach(visit);
  };
  visit(ROOT);
  return { nodes, freed: image.freed };
}

function survivors<Change>(changes: readonly Change[], fate: Fate, random: Random): Change[] {
  if (fate === 'any') return changes.filter(() => random.chance(0.6));
  const count = fate === 'first-few' ? random.integer(0, changes.length) : changes.length;
  return fate === 'none' ? [] : changes.slice(0, count);
}

function survivingNames({ durable, unsynced }: DirectoryNode, random: Random, fate?: Fate): Names {
  return withNameChanges(durable, survivors(unsynced, fate ?? random.pick(FATES), random));
}

/** A file's bytes on the disk if the writing of its unsynced changes is broken off. */
export function tornContent(file: FileNode, freed: Content, random: Random, given?: Fate): Content {
  if (file.unsynced.length === 0) return file.durable;
  const fate = given ?? random.pick(FATES);
  const sectorBytes = random.pick(SECTOR_SIZES);
  const pieces = file.unsynced.flatMap((change) => splitIntoSectors(change, sectorBytes));
  if (fate !== 'any') return withFileChanges(file.durable, survivors(pieces, fate, random));

  const lossRate = random.pick([0.1, 0.5]);
  let content = file.durable;
  for (const piece of pieces) {
    const isLost = random.chance(lossRate);
    content = withFileChanges(
      content,
      isLost ? spoil(piece, content.length, freed, random) : [piece],
    );
  }
  // The size is written apart from the bytes, and may be behind them as well as ahead.
  const shortest = Math.min(file.durable.length, content.length);
  return random.chance(0.2) ? content.resized(random.integer(shortest, content.length)) : content;
}

function splitIntoSectors(change: FileChange, sectorBytes: number): FileChange[] {
  const { position, bytes } = change;
  if (bytes === undefined) return [change];
  const pieces: FileChange[] = [];
  for (let at = 0; at < bytes.length;) {
    const end = at + sectorBytes - ((position + at) % sectorBytes);
    pieces.push({ position: position + at, bytes: bytes.subarray(at, end) });
    at = end;
  }
  return pieces;
}

/** A sector that did not arrive: it is as it was, or garbage, or a block that the file grew over. */
function spoil(
  { position, bytes }: FileChange,
  fileLength: number,
  freed: Content,
  random: Random,
): FileChange[] {
  if (bytes === undefined || random.chance(0.3)) return [];
  if (random.chance(0.4)) return [{ position, bytes: random.bytes(bytes.length) }];
  if (position < fileLength) return [];
  const block = Buffer.alloc(bytes.length);
  if (random.chance(0.5)) block.set(freed.bytes.subarray(position, position + block.length));
  return [{ position, bytes: block }];
}
