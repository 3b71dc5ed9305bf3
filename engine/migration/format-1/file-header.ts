/** Format 1 has today's file header, with its own version number. */
import { checksum } from '../../../format/checksum.js';
import { encodeFileHeader, type FileIdentity } from '../../../format/file-header.js';

export const OLD_VERSION: number = 1;
const VERSION_AT: number = 8;
const CHECKSUM_AT: number = 28;

export function oldSaltOf(identity: FileIdentity): number {
  return oldHeaderOf(identity).readUInt32LE(CHECKSUM_AT);
}

export function hasOldHeader(bytes: Buffer, identity: FileIdentity): boolean {
  const header = oldHeaderOf(identity);
  return header.equals(bytes.subarray(0, header.length));
}

function oldHeaderOf(identity: FileIdentity): Buffer {
  const bytes = encodeFileHeader(identity);
  bytes.writeUInt16LE(OLD_VERSION, VERSION_AT);
  bytes.writeUInt32LE(checksum(bytes, 0, CHECKSUM_AT), CHECKSUM_AT);
  return bytes;
}
