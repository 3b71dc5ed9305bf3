/**
 * A frame of Couchbase's binary protocol. Integers are big-endian.
 *
 *     0 magic   1 opcode   2 key length u16, or: frame extras length u8, key length u8
 *     4 extras length u8   5 datatype   6 vBucket in a request, status in a reply u16
 *     8 length of all that follows the header u32   12 opaque u32   16 CAS u64
 *    24 frame extras, extras, key, value
 */
import { isUtf8 } from 'node:buffer';
import { VALUE_BYTES_MAX } from '../../../format/limits.js';
import { Datatype } from '../../../format/record.js';
import { Refusal, Status } from './status.js';

export const HEADER_BYTES: number = 24;
/** The largest body and xattrs, with room for a key and the paths of a sub-document call. */
export const FRAME_BYTES_MAX: number = VALUE_BYTES_MAX + 32 * 1024;

const REQUEST: number = 0x80;
const REQUEST_WITH_FRAME_EXTRAS: number = 0x08;
const REPLY: number = 0x81;
const REPLY_WITH_FRAME_EXTRAS: number = 0x18;
const SERVER_REQUEST: number = 0x82;
const MAP_CHANGED: number = 0x01;
/** The frame extra with id 0 and two bytes. */
const SERVER_DURATION: number = 0x02;
const SERVER_DURATION_BYTES: number = 3;
const NO_BYTES: Buffer = Buffer.alloc(0);

/** The stream cannot be trusted from here on, so its connection must end. */
export class MalformedFrame extends Error {}

/** A view of a request in a buffer that is never written again. */
export class Request {
  readonly bytes: Buffer;
  readonly opcode: number;
  readonly datatype: number;
  readonly vbucket: number;
  readonly opaque: number;
  readonly length: number;
  /** Offsets in `bytes`. */
  readonly at: number;
  readonly extrasAt: number;
  readonly keyAt: number;
  readonly valueAt: number;
  /** When the server began to carry it out, if its client wants to know how long that took. */
  startMs: number | undefined;

  /** For a handler that has let go of all that it read, and is about to wait for long. */
  giveBackMemory: (() => void) | undefined;

  /** Reads only the header. */
  constructor(bytes: Buffer, at: number) {
    const magic = bytes[at];
    if (magic !== REQUEST && magic !== REQUEST_WITH_FRAME_EXTRAS) {
      throw new MalformedFrame('the bytes are not a request');
    }
    this.bytes = bytes;
    this.opcode = bytes[at + 1]!;
    this.datatype = bytes[at + 5]!;
    this.vbucket = bytes.readUInt16BE(at + 6);
    this.opaque = bytes.readInt32BE(at + 12);
    this.length = HEADER_BYTES + bytes.readUInt32BE(at + 8);
    this.at = at;
    this.extrasAt = at + HEADER_BYTES + (magic === REQUEST ? 0 : bytes[at + 2]!);
    this.keyAt = this.extrasAt + bytes[at + 4]!;
    this.valueAt = this.keyAt + (magic === REQUEST ? bytes.readUInt16BE(at + 2) : bytes[at + 3]!);
    if (this.valueAt > at + this.length) throw new MalformedFrame('the parts exceed the frame');
  }

  /** In decimal. Undefined asks for no check. */
  get cas(): string | undefined {
    const { bytes, at } = this;
    if (bytes.readInt32BE(at + 16) === 0 && bytes.readInt32BE(at + 20) === 0) return undefined;
    return `${bytes.readBigUInt64BE(at + 16)}`;
  }

  get extras(): Buffer {
    return this.bytes.subarray(this.extrasAt, this.keyAt);
  }

  get keyText(): string {
    return textOf('a key', this.bytes, this.keyAt, this.valueAt);
  }

  get value(): Buffer {
    return this.bytes.subarray(this.valueAt, this.at + this.length);
  }
}

export interface Reply {
  status?: Status;
  /** In decimal. */
  cas?: string;
  extras?: Buffer;
  key?: Buffer;
  value?: Buffer;
  isJson?: boolean;
}

/** Copies the reply's buffers, so they may be views that the store is about to reuse. */
export function encodeReply(request: Request, reply: Reply, marksJson: boolean): Buffer {
  const {
    status = Status.Success,
    cas,
    extras = NO_BYTES,
    key = NO_BYTES,
    value = NO_BYTES,
  } = reply;
  const { startMs } = request;
  const extrasAt = HEADER_BYTES + (startMs === undefined ? 0 : SERVER_DURATION_BYTES);
  const valueAt = extrasAt + extras.length + key.length;
  const frame = Buffer.allocUnsafe(valueAt + value.length);
  frame[0] = startMs === undefined ? REPLY : REPLY_WITH_FRAME_EXTRAS;
  frame[1] = request.opcode;
  frame[2] = extrasAt - HEADER_BYTES;
  frame[3] = key.length;
  frame[4] = extras.length;
  frame[5] = marksJson && reply.isJson ? Datatype.Json : Datatype.Raw;
  frame.writeUInt16BE(status, 6);
  frame.writeUInt32BE(frame.length - HEADER_BYTES, 8);
  frame.writeInt32BE(request.opaque, 12);
  frame.writeBigUInt64BE(cas === undefined ? 0n : BigInt(cas), 16);
  if (startMs !== undefined) {
    frame[HEADER_BYTES] = SERVER_DURATION;
    frame.writeUInt16BE(encodeDuration(performance.now() - startMs), HEADER_BYTES + 1);
  }
  frame.set(extras, extrasAt);
  if (key.length > 0) frame.set(key, valueAt - key.length);
  frame.set(value, valueAt);
  return frame;
}

/** A client raises it to the power of 1.74 and halves it, which gives microseconds, up to two minutes. */
function encodeDuration(ms: number): number {
  return Math.min(0xffff, Math.round((2000 * ms) ** (1 / 1.74)));
}

/** Tells a client of a new map, and gets no reply. The extras are epoch u64 and revision u64. */
export function encodeMapPush(
  epoch: number,
  revision: number,
  bucket: string,
  config: Buffer,
): Buffer {
  const head = Buffer.alloc(HEADER_BYTES + 16);
  head.set([SERVER_REQUEST, MAP_CHANGED, 0, bucket.length, 16, Datatype.Json]);
  head.writeUInt32BE(16 + bucket.length + config.length, 8);
  writeUint64(head, revision, writeUint64(head, epoch, HEADER_BYTES));
  return Buffer.concat([head, Buffer.from(bucket), config]);
}

export function statusIn(reply: Buffer): Status {
  return reply.readUInt16BE(6);
}

export function jsonReply(content: unknown, status?: Status): Reply {
  return { status, value: Buffer.from(JSON.stringify(content)), isJson: true };
}

/** Decoded loosely, different bytes would give the same text, and so name the same document. */
export function textOf(what: string, bytes: Buffer, start: number, end: number): string {
  const text = bytes.toString('utf8', start, end);
  if (!text.includes('\ufffd') || isUtf8(bytes.subarray(start, end))) return text;
  throw new Refusal(Status.Invalid, `${what} must be UTF-8`);
}

export function uint32(value: number): Buffer {
  const bytes = Buffer.allocUnsafe(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

/** For a whole number below 2^53, without a BigInt. Returns the offset after it. */
export function writeUint64(target: Buffer, value: number, at: number): number {
  target.writeUInt32BE(Math.floor(value / 2 ** 32), at);
  return target.writeUInt32BE(value >>> 0, at + 4);
}
