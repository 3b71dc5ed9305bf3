/**
 * The arguments and results of calls, as JSON and bytes. What JSON has no form for becomes a list that
 * starts with a tag, and so does every array. A document's content is never walked: it goes as bytes.
 */
import { inspect, types } from 'node:util';
import { Codebook } from '../../format/codec/codebook.js';
import { ValueTooLargeError } from '../../format/errors.js';
import { ReadResult } from '../api/aliased-results.js';
import { show, tagOf } from '../api/arguments.js';
import { Kept } from '../api/calls/call.js';
import { Undecoded } from '../api/deferral.js';
import { type MutationResult, MutationToken } from '../api/results.js';
import { JSON_FLAGS } from '../api/transcoders.js';
import { CollectionName, type EncodedValue, textOf } from '../store/index.js';
import { type Frame, frameOf } from './channel.js';
import { CallersReason, errorOf, plainError, type PlainError } from './errors.js';
import { ProtocolError } from './protocol.js';

const Tag = {
  Undefined: 0,
  Array: 1,
  Text: 2,
  Bytes: 3,
  Read: 4,
  Undecoded: 5,
  Written: 6,
  Number: 7,
  BigInt: 8,
  Date: 9,
  Map: 10,
  Error: 11,
  Reason: 12,
  Collection: 13,
  Kept: 14,
  Callback: 15,
  Foreign: 16,
  Shaped: 17,
} as const;

/** A longer string goes among the bytes, where it needs no escapes. */
const INLINE_LENGTH_MAX: number = 64;
/** No call's own values go deeper or further. A wrong argument may, if it has cycles. */
const DEPTH_MAX: number = 16;
const OBJECTS_MAX: number = 4_000_000;
/** Options that only the caller has a use for. */
const UNSENT_NAMES: ReadonlySet<string> = new Set([
  'transcoder',
  'parentSpan',
  'signal',
  'consistentWith',
]);
const UNDEFINED: readonly unknown[] = [Tag.Undefined];

/** Names the things that stay on the sender's side, or that it sends only once. */
export interface Sender {
  /** 0 for a codebook that the peer does not have. */
  idOf(thing: Kept | Codebook): number;
}

export interface Receiver {
  /** The two sides may know the folder by different names. */
  readonly bucketName: string;
  kept(id: number, kind: Kept['kind']): Kept;
  codebook(id: number): Codebook;
  content(undecoded: Undecoded): unknown;
  callback(): unknown;
  reason(run: number): unknown;
}

/** Stands for an argument that cannot be sent. No call takes one, so it only has to show in the refusal. */
class Foreign {
  readonly #shown: string;

  constructor(shown: string) {
    this.#shown = shown;
  }

  [inspect.custom](): string {
    return this.#shown;
  }
}

/** `head` is JSON as it is. The frame is a copy, so later changes to the values do not reach it. */
export function pack(head: unknown[], values: readonly unknown[], sender: Sender): Buffer {
  const packer = new Packer(sender);
  for (const value of values)
    head.push(typeof value === 'function' ? [Tag.Callback] : packer.pack(value, 0));
  return frameOf(head, packer.parts, packer.bytes);
}

class Packer {
  readonly parts: (string | Uint8Array)[] = [];
  bytes: number = 0;
  readonly #sender: Sender;
  #objects: number = 0;

  constructor(sender: Sender) {
    this.#sender = sender;
  }

  pack(value: unknown, depth: number): unknown {
    switch (typeof value) {
      case 'string':
        if (value.length <= INLINE_LENGTH_MAX || !value.isWellFormed()) return value;
        return [Tag.Text, this.bytes, this.#add(value, Buffer.byteLength(value))];
      case 'number':
        return Number.isFinite(value) ? value : [Tag.Number, `${value}`];
      case 'boolean':
        return value;
      case 'undefined':
        return UNDEFINED;
      case 'bigint':
        return [Tag.BigInt, value.toString(16)];
      case 'object':
        if (value === null) return null;
        if (++this.#objects > OBJECTS_MAX)
          throw new ValueTooLargeError(
            "the call's arguments are too large to send to the store's owner",
          );
        if (depth < DEPTH_MAX) return this.#object(value, depth + 1);
    }
    return [Tag.Foreign, show(value)];
  }

  #object(value: object, depth: number): unknown {
    if (Object.getPrototypeOf(value) === Object.prototype) {
      if ((value as MutationResult).token instanceof MutationToken)
        return writtenOf(value as MutationResult);
      if ((value as EncodedValue).shaped?.codebook instanceof Codebook)
        return this.#shaped(value as EncodedValue, depth);
      return this.#members(value, depth);
    }
    if (value instanceof ReadResult) {
      const { content, cas, rev, seqno, flags, datatype, expiryTime = null } = value;
      return [Tag.Read, this.pack(content, depth), cas, rev, seqno, flags, datatype, expiryTime];
    }
    if (value instanceof Undecoded) {
      const { value: bytes, flags, datatype, coding, codebook } = value;
      const codebookId = codebook === undefined ? 0 : this.#sender.idOf(codebook);
      return [
        Tag.Undecoded,
        this.bytes,
        this.#add(bytes, bytes.length),
        flags,
        datatype,
        coding,
        codebookId,
      ];
    }
    if (Array.isArray(value))
      return [Tag.Array, ...Array.from(value, (each) => this.pack(each, depth))];
    if (Buffer.isBuffer(value)) return [Tag.Bytes, this.bytes, this.#add(value, value.length)];
    if (value instanceof CollectionName) return [Tag.Collection, value.scope, value.name];
    if (value instanceof Kept) return [Tag.Kept, this.#sender.idOf(value), value.kind];
    if (value instanceof CallersReason) return [Tag.Reason, value.run];
    if (types.isNativeError(value)) return [Tag.Error, this.pack(plainError(value), depth)];
    if (types.isDate(value)) return [Tag.Date, `${value.getTime()}`];
    if (types.isMap(value)) return [Tag.Map, this.pack([...value], depth)];
    if (value instanceof Foreign || tagOf(value) !== 'Object') return [Tag.Foreign, show(value)];
    return this.#members(withGetters(value), depth);
  }

  #shaped(value: EncodedValue, depth: number): unknown {
    const { bytes, textBytes, codebook } = value.shaped!;
    const id = this.#sender.idOf(codebook);
    if (id !== 0) return [Tag.Shaped, this.bytes, this.#add(bytes, bytes.length), textBytes, id];
    return this.#members(
      { body: textOf(value), flags: value.flags, isJson: true, isShapeable: true },
      depth,
    );
  }

  #members(value: object, depth: number): object {
    const members: Record<string, unknown> = {};
    for (const name in value) {
      if (!UNSENT_NAMES.has(name)) members[name] = this.pack(value[name as keyof object], depth);
    }
    return members;
  }

  /** Gives where the part ends. */
  #add(part: string | Uint8Array, length: number): number {
    this.parts.push(part);
    return (this.bytes += length);
  }
}

function writtenOf({ cas, rev, seqno, token, created }: MutationResult): unknown[] {
  const { vbucket, uuid } = token.plain;
  return [Tag.Written, cas, rev, seqno, created, vbucket, uuid];
}

/** Options may be an instance of a class, whose getters no loop over names would find. */
function withGetters(instance: object): object {
  const members: Record<string, unknown> = {};
  for (let level = instance; level !== null; level = Object.getPrototypeOf(level)) {
    for (const name of Object.getOwnPropertyNames(level)) {
      const member: unknown = name === '__proto__' ? undefined : instance[name as keyof object];
      if (member !== undefined && typeof member !== 'function') members[name] = member;
    }
  }
  return members;
}

/** It uses up `packed`, which is from the frame's message. Only an `Undecoded` shares the frame's bytes. */
export function unpack(packed: unknown, frame: Frame, receiver: Receiver): unknown {
  if (typeof packed !== 'object' || packed === null) return packed;
  if (!Array.isArray(packed)) {
    const members = packed as Record<string, unknown>;
    for (const name in members) {
      if (typeof members[name] === 'object') members[name] = unpack(members[name], frame, receiver);
    }
    return members;
  }
  switch (packed[0]) {
    case Tag.Undefined:
      return undefined;
    case Tag.Array:
      return packed.slice(1).map((each) => unpack(each, frame, receiver));
    case Tag.Text:
      return frame.bytes.toString('utf8', startOf(packed, frame), frame.at + packed[2]);
    case Tag.Bytes:
      return Buffer.from(bytesOf(packed, frame));
    case Tag.Read: {
      const [, content, cas, rev, seqno, flags, datatype, expiryTime] = packed;
      const result = new ReadResult(unpack(content, frame, receiver), cas, {
        rev,
        seqno,
        flags,
        datatype,
      });
      if (expiryTime !== null) result.expiryTime = expiryTime;
      return result;
    }
    case Tag.Undecoded: {
      const codebook = packed[6] === 0 ? undefined : receiver.codebook(packed[6]);
      return receiver.content(
        new Undecoded(bytesOf(packed, frame), packed[3], packed[4], packed[5], codebook),
      );
    }
    case Tag.Written: {
      const [, cas, rev, seqno, created, vbucket, uuid] = packed;
      return {
        cas,
        rev,
        seqno,
        token: new MutationToken(receiver.bucketName, vbucket, uuid, seqno),
        created,
      };
    }
    case Tag.Shaped: {
      const bytes = Buffer.from(bytesOf(packed, frame));
      const shaped = { bytes, textBytes: packed[3] >>> 0, codebook: receiver.codebook(packed[4]) };
      return { body: bytes, flags: JSON_FLAGS, isJson: true, shaped };
    }
    case Tag.Number:
      return Number(packed[1]);
    case Tag.BigInt:
      return packed[1][0] === '-' ? -BigInt(`0x${packed[1].slice(1)}`) : BigInt(`0x${packed[1]}`);
    case Tag.Date:
      return new Date(Number(packed[1]));
    case Tag.Map:
      return new Map(unpack(packed[1], frame, receiver) as [unknown, unknown][]);
    case Tag.Error:
      return errorOf(unpack(packed[1], frame, receiver) as PlainError);
    case Tag.Reason:
      return receiver.reason(packed[1]);
    case Tag.Collection:
      return new CollectionName(packed[1], packed[2]);
    case Tag.Kept:
      return receiver.kept(packed[1], packed[2]);
    case Tag.Callback:
      return receiver.callback();
    case Tag.Foreign:
      return new Foreign(`${packed[1]}`);
  }
  throw new ProtocolError('a value has no known tag');
}

function bytesOf(packed: number[], frame: Frame): Buffer {
  return frame.bytes.subarray(startOf(packed, frame), frame.at + packed[2]!);
}

/** Parts follow one another, so no message can make many copies of the same bytes. */
function startOf([, from, to]: number[], frame: Frame): number {
  if (
    !(from! >= frame.taken && to! >= from! && frame.at + to! <= frame.end) ||
    !Number.isInteger(to)
  )
    throw new ProtocolError("a value lies outside its message's bytes");
  frame.taken = to!;
  return frame.at + from!;
}
