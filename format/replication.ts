/**
 * A message between two copies of a store: a u32 length, a u32 checksum, and a protobuf
 * `PeerMessage` of that length. replication.proto says what each field means.
 */
import * as schema from '#schema';
import type { CasParts } from './cas.js';
import { checksum } from './checksum.js';
import {
  type Catalog,
  type CatalogChange,
  type FailoverLog,
  type Membership,
  PLAIN_DATA,
  type Segment,
  type Settings,
  type StoredCodebook,
} from './manifest.js';
import { ReplicationError } from './storage-errors.js';

export const PROTOCOL_VERSION: number = 2;
export const ENVELOPE_BYTES: number = 8;
/** The largest batch, with its keys and headers, after the records that share its message. */
export const MESSAGE_BYTES_MAX: number = 40 * 1024 * 1024;

export interface Bodies {
  challenge: { version: number; nonce: Buffer };
  proof: { mac: Buffer };
  hello: Hello;
  position: Position;
  refusal: { code: string; message: string; epoch: number };
  start: Start;
  segmentData: { pieces: { vbucket: number; records: Uint8Array }[] };
  snapshotEnd: object;
  records: Records;
  catalogChange: CatalogChange;
  codebooks: { codebooks: StoredCodebook[] };
  ack: Ack;
  read: { id: number; collectionId: number; key: string };
  readReply: { id: number; record: Buffer; failure: string };
  damaged: { records: { vbucket: number; seqno: number }[] };
  fetch: { id: number; vbucket: number; seqno: number; log: FailoverLog | null; head: Buffer };
  fetched: { id: number; record: Buffer };
  pull: Position;
  pulled: object;
  ping: object;
  question: { text: string };
  answer: { text: string };
}

/** Exactly one member is present. */
export type PeerMessage = Partial<Bodies>;

export interface Hello {
  storeId: string;
  settings: Settings;
  epoch: number;
  copies: number;
}

export interface Position {
  logs: FailoverLog[];
  highSeqnos: number[];
  compactedSeqnos: number[];
  catalog: Catalog;
  membership: Membership;
}

export interface Start {
  logs: FailoverLog[];
  catalog: Catalog;
  snapshot: Snapshot | null;
  codebooks: StoredCodebook[];
}

export interface Snapshot {
  keptSeqnos: number[];
  segments: Segment[];
  cas: CasParts;
}

export interface Records {
  records: Buffer;
  throughCommit: number;
  wantsSync: boolean;
  durableBranch: number;
  durableCommit: number;
}

export interface Ack {
  messages: number;
  receivedCommit: number;
  persistedCommit: number;
  setAside: string[];
}

export function malformed(what: string): ReplicationError {
  return new ReplicationError(`the peer sent ${what}`);
}

export function encodePeerMessage(message: PeerMessage): Buffer {
  const body = schema.PeerMessage.encode(message as schema.IPeerMessage).finish();
  const bytes = Buffer.concat([Buffer.allocUnsafe(ENVELOPE_BYTES), body]);
  bytes.writeUInt32LE(body.length, 0);
  bytes.writeUInt32LE(checksum(bytes, ENVELOPE_BYTES, bytes.length), 4);
  return bytes;
}

/** Of the message whose envelope starts `bytes`, the envelope included. */
export function peerMessageLength(bytes: Buffer): number {
  return ENVELOPE_BYTES + bytes.readUInt32LE(0);
}

/** Its bytes fields are views of `bytes`. */
export function decodePeerMessage(bytes: Buffer): PeerMessage {
  if (bytes.readUInt32LE(4) !== checksum(bytes, ENVELOPE_BYTES, bytes.length)) {
    throw malformed('a message with a bad checksum');
  }
  try {
    const message = schema.PeerMessage.decode(bytes.subarray(ENVELOPE_BYTES));
    return schema.PeerMessage.toObject(message, PLAIN_DATA) as PeerMessage;
  } catch {
    throw malformed('a message that is not one');
  }
}
