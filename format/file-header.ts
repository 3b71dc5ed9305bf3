/**
 * The first 32 bytes of every file. Later format versions keep this layout, so that an older
 * reader can tell a newer file from a damaged one.
 *
 *     0  "SETTLEDB"        12  u16 vBucket      20  store id, 8 bytes
 *     8  u16 version       14  u16 zero         28  u32 checksum of bytes 0 to 28
 *    10  u16 kind          16  u32 file id
 */
import { checksum } from './checksum.js';

export const FORMAT_VERSION: number = 2;
export const FILE_HEADER_BYTES: number = 32;

const MAGIC: string = 'SETTLEDB';
const CHECKSUM_AT: number = 28;

export const FileKind = {
  Manifest: 1,
  Log: 2,
  Segment: 3,
  Index: 4,
  Run: 5,
  Values: 6,
  Witness: 7,
  Codebooks: 8,
} as const;

export interface FileIdentity {
  kind: number;
  /** 16 hex digits, drawn when the store is created. */
  storeId: string;
  vbucket: number;
  /** A log's generation, or the id of a segment and its index, of a run, or of a value file. */
  fileId: number;
}

export interface FileHeader extends FileIdentity {
  version: number;
}

export function encodeFileHeader(identity: FileIdentity): Buffer {
  const bytes = Buffer.alloc(FILE_HEADER_BYTES);
  bytes.write(MAGIC, 0, 'latin1');
  bytes.writeUInt16LE(FORMAT_VERSION, 8);
  bytes.writeUInt16LE(identity.kind, 10);
  bytes.writeUInt16LE(identity.vbucket, 12);
  bytes.writeUInt32LE(identity.fileId, 16);
  bytes.write(identity.storeId, 20, 8, 'hex');
  bytes.writeUInt32LE(checksum(bytes, 0, CHECKSUM_AT), CHECKSUM_AT);
  return bytes;
}

/** Returns undefined unless `bytes` starts with an intact header. */
export function decodeFileHeader(bytes: Buffer): FileHeader | undefined {
  if (bytes.length < FILE_HEADER_BYTES || bytes.toString('latin1', 0, 8) !== MAGIC)
    return undefined;
  if (bytes.readUInt32LE(CHECKSUM_AT) !== checksum(bytes, 0, CHECKSUM_AT)) return undefined;
  return {
    version: bytes.readUInt16LE(8),
    kind: bytes.readUInt16LE(10),
    vbucket: bytes.readUInt16LE(12),
    fileId: bytes.readUInt32LE(16),
    storeId: bytes.toString('hex', 20, CHECKSUM_AT),
  };
}

export function hasFileHeader(bytes: Buffer, identity: FileIdentity): boolean {
  return encodeFileHeader(identity).equals(bytes.subarray(0, FILE_HEADER_BYTES));
}

/** Seeds the checksums inside a file, so that bytes from any other file are invalid in it. */
export function saltOf(identity: FileIdentity): number {
  return encodeFileHeader(identity).readUInt32LE(CHECKSUM_AT);
}
