/** The classes that the arguments and results of calls have, on the wire. A document's content goes as bytes. */
import { types } from 'node:util';
import { Codebook } from '../../format/codec/codebook.js';
import { ReadResult } from '../api/aliased-results.js';
import { Kept } from '../api/calls/call.js';
import { Undecoded } from '../api/deferral.js';
import { type MutationResult, MutationToken } from '../api/results.js';
import { JSON_FLAGS } from '../api/transcoders.js';
import { CollectionName, type EncodedValue, textOf } from '../store/index.js';
import { CallersReason, errorOf, plainError, type PlainError } from './errors.js';
import { ProtocolError } from './protocol.js';
import { FIRST_FREE_TAG, type Frame, FrameWriter, type TagReader } from './wire.js';

const Tag = {
  Read: FIRST_FREE_TAG,
  Undecoded: FIRST_FREE_TAG + 1,
  Written: FIRST_FREE_TAG + 2,
  Shaped: FIRST_FREE_TAG + 3,
  Error: FIRST_FREE_TAG + 4,
  Reason: FIRST_FREE_TAG + 5,
  Collection: FIRST_FREE_TAG + 6,
  Kept: FIRST_FREE_TAG + 7,
  Callback: FIRST_FREE_TAG + 8,
} as const;

/** Names the things that stay on the owner's side, or that it sends only once. */
export interface Sender {
  /** 0 for a codebook that the peer does not have. */
  idOf(thing: Kept | Codebook): number;
}

/** Each side has only those that the other may send. */
export interface Receiver {
  /** The two sides may know the folder by different names. */
  readonly bucketName?: string;
  kept?(id: number, kind: Kept['kind']): Kept;
  codebook?(id: number): Codebook;
  content?(undecoded: Undecoded): unknown;
  callback?(): unknown;
  reason?(run: number): unknown;
}

export class MessageWriter extends FrameWriter {
  readonly #sender: Sender;

  constructor(sender: Sender, valuesMax?: number) {
    super(valuesMax);
    this.#sender = sender;
  }

  /** A function among them stays with the caller. */
  arguments(args: readonly unknown[]): this {
    for (const value of args) {
      if (typeof value === 'function') this.tag(Tag.Callback);
      else this.value(value);
    }
    return this;
  }

  protected override object(value: object, depth: number): this {
    if (value instanceof ReadResult) {
      this.tag(Tag.Read)
        .value(value.content, depth)
        .value(value.cas)
        .value(value.rev)
        .value(value.seqno);
      return this.value(value.flags).value(value.datatype).value(value.expiryTime);
    }
    if (value instanceof Undecoded) {
      const id = value.codebook === undefined ? 0 : this.#sender.idOf(value.codebook);
      return this.tag(Tag.Undecoded)
        .value(id)
        .value(value.value)
        .value(value.flags)
        .value(value.datatype)
        .value(value.coding);
    }
    if ((value as MutationResult).token instanceof MutationToken)
      return this.#written(value as MutationResult);
    if ((value as EncodedValue).shaped?.codebook instanceof Codebook)
      return this.#shaped(value as EncodedValue, depth);
    if (Object.getPrototypeOf(value) === Object.prototype || Buffer.isBuffer(value))
      return super.object(value, depth);
    if (value instanceof CollectionName)
      return this.tag(Tag.Collection).value(value.scope).value(value.name);
    if (value instanceof Kept)
      return this.tag(Tag.Kept).value(this.#sender.idOf(value)).value(value.kind);
    if (value instanceof CallersReason) return this.tag(Tag.Reason).value(value.run);
    if (types.isNativeError(value)) return this.tag(Tag.Error).value(plainError(value), depth);
    return super.object(value, depth);
  }

  #written({ cas, rev, seqno, token, created }: MutationResult): this {
    const { vbucket, uuid } = token.plain;
    return this.tag(Tag.Written)
      .value(cas)
      .value(rev)
      .value(seqno)
      .value(vbucket)
      .value(uuid)
      .value(created);
  }

  #shaped(value: EncodedValue, depth: number): this {
    const { bytes, textBytes, codebook } = value.shaped!;
    const id = this.#sender.idOf(codebook);
    if (id !== 0) return this.tag(Tag.Shaped).value(bytes).value(textBytes).value(id);
    return super.object(
      { body: textOf(value), flags: value.flags, isJson: true, isShapeable: true },
      depth,
    );
  }
}

/** For a kind of message that has an id and one value. */
export function messageOf(kind: number, id: unknown, value: unknown, sender: Sender): Buffer {
  return new MessageWriter(sender).value(kind).value(id).value(value).finish();
}

/** It throws at a value that its receiver has no method for. */
export class ValueReader implements TagReader {
  readonly #receiver: Required<Receiver>;

  constructor(receiver: Receiver) {
    this.#receiver = receiver as Required<Receiver>;
  }

  readTagged(tag: number, frame: Frame): unknown {
    const receiver = this.#receiver;
    switch (tag) {
      case Tag.Read: {
        const result = new ReadResult(frame.next(this), frame.next(), {
          rev: frame.next(),
          seqno: frame.next(),
          flags: frame.next(),
          datatype: frame.next(),
        });
        const expiryTime = frame.next<number | undefined>();
        if (expiryTime !== undefined) result.expiryTime = expiryTime;
        return result;
      }
      case Tag.Undecoded: {
        const id = frame.next<number>();
        const codebook = id === 0 ? undefined : receiver.codebook(id);
        return receiver.content(
          new Undecoded(frame.nextView(), frame.next(), frame.next(), frame.next(), codebook),
        );
      }
      case Tag.Written: {
        const [cas, rev, seqno] = [frame.next(), frame.next(), frame.next<number>()];
        const token = new MutationToken(receiver.bucketName, frame.next(), frame.next(), seqno);
        return { cas, rev, seqno, token, created: frame.next() };
      }
      case Tag.Shaped: {
        const bytes = frame.nextCopy();
        const shaped = {
          bytes,
          textBytes: frame.next<number>() >>> 0,
          codebook: receiver.codebook(frame.next()),
        };
        return { body: bytes, flags: JSON_FLAGS, isJson: true, shaped };
      }
      case Tag.Error:
        return errorOf(frame.next<PlainError>(this));
      case Tag.Reason:
        return receiver.reason(frame.next());
      case Tag.Collection:
        return new CollectionName(frame.next(), frame.next());
      case Tag.Kept:
        return receiver.kept(frame.next(), frame.next());
      case Tag.Callback:
        return receiver.callback();
    }
    throw new ProtocolError('a value has no known tag');
  }
}
