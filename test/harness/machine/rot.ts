import type { Random } from '../random.js';
import { Content } from './content.js';
import { filesOf, type Image, syncedFile } from './image.js';
import { SECTOR_SIZES } from './power-cut.js';

/** Damages one synced sector of one file, and says what it did. `image` holds a store. */
export function rot(image: Image, random: Random): { image: Image; damage: string } {
  const files = filesOf(image.nodes).filter(({ file }) => file.durable.length > 0);
  const { path, inode, file } = random.pick(files);
  const bytes = Buffer.from(file.durable.bytes);
  const sectorBytes = random.pick(SECTOR_SIZES);
  const sectorOf = (whole: Buffer, at: number): Buffer =>
    whole.subarray(at - (at % sectorBytes)).subarray(0, sectorBytes);
  const at = random.integer(0, bytes.length - 1);
  const sector = sectorOf(bytes, at);

  const kind = random.pick(['flipped bit', 'zeroed sector', 'garbled sector', 'misplaced sector']);
  if (kind === 'flipped bit') bytes[at]! ^= 1 << random.integer(0, 7);
  else if (kind === 'zeroed sector') sector.fill(0);
  else if (kind === 'garbled sector') random.bytes(sector.length).copy(sector);
  else {
    const source = random.pick(files).file.durable.bytes;
    sectorOf(source, random.integer(0, source.length - 1)).copy(sector);
  }
  const nodes = new Map(image.nodes).set(inode, syncedFile(Content.of(bytes)));
  return { image: { ...image, nodes }, damage: `a ${kind} at offset ${at} of ${path}` };
}
