import { vbucketOf } from '../../format/key-hash.js';
import { accessOf, type Collection } from '../api/collection.js';
import type { DocumentAccess } from '../api/document-access.js';
import type { MutationResult } from '../api/results.js';
import type { Role } from './backend.js';
import type { Copy } from './copy.js';
import type { ScramExchange } from './credentials.js';
import { OpenScans } from './open-scans.js';
import { encodeReply, type Reply, type Request, textOf, writeUint64 } from './protocol/frame.js';
import { Refusal, Status } from './protocol/status.js';
import { ScanBacklog } from './scan-backlog.js';
import type { Service } from './service.js';
import { KeyProbe } from '../store/index.js';
import { AttemptRemovals } from './attempt-removal.js';

/** What a client may ask for in its hello, and get. */
export enum Feature {
  NoDelay = 0x03,
  MutationTokens = 0x04,
  Xattrs = 0x06,
  ErrorMap = 0x07,
  SelectBucket = 0x08,
  Json = 0x0b,
  Duplex = 0x0c,
  MapPush = 0x0d,
  AnyOrder = 0x0e,
  ServerDurations = 0x0f,
  FrameExtras = 0x10,
  DurableWrites = 0x11,
  Collections = 0x12,
  PreserveExpiry = 0x14,
  VirtualXattrs = 0x15,
  CreateAsDeleted = 0x17,
  ReplaceBodyWithXattr = 0x19,
  ReplicaLookups = 0x1c,
  BinaryXattrs = 0x21,
}

const COLLECTION_ID_BYTES_MAX: number = 5;
/** Only for a key's bytes, so its hash needs no secret seed. */
const PROBE: KeyProbe = new KeyProbe(0);

/** An encoded reply. */
export type Answer = Buffer | Promise<Buffer>;
export type Handler = (request: Request, session: Session) => Answer;

export interface Addressee {
  copy: Copy;
  collection: Collection;
  access: DocumentAccess;
  key: string;
}

/** What one connection has agreed with the server so far. */
export class Session {
  readonly service: Service;
  readonly scans: OpenScans = new OpenScans();
  readonly scanBacklog: ScanBacklog = new ScanBacklog();
  readonly attemptRemovals: AttemptRemovals = new AttemptRemovals();
  features: ReadonlySet<Feature> = new Set();
  /** A connection gets one attempt. */
  login: 'awaited' | 'done' | 'refused' = 'awaited';
  scram: ScramExchange | undefined;
  hasBucket: boolean = false;

  constructor(service: Service) {
    this.service = service;
  }

  reply(request: Request, reply: Reply = {}): Buffer {
    return encodeReply(request, reply, this.features.has(Feature.Json));
  }

  mutated(
    request: Request,
    { cas, token, seqno }: MutationResult,
    value?: Buffer,
    status?: Status,
  ): Buffer {
    if (!this.features.has(Feature.MutationTokens))
      return this.reply(request, { status, cas, value });
    const extras = Buffer.allocUnsafe(16);
    writeUint64(extras, seqno, writeUint64(extras, Number(token.toJSON().partition_uuid), 0));
    return this.reply(request, { status, cas, extras, value });
  }

  /** The map, in the form that this connection is to have. */
  config(): Buffer {
    return this.hasBucket ? this.service.bucketConfig() : this.service.nodesConfig();
  }

  /** The document that a request is about. Its key starts with the collection's id, in LEB128. */
  addressee(request: Request, role: Role = 'active'): Addressee {
    const { backend } = this.service;
    const copy = backend.copyOf(request.vbucket, role);
    const { bytes, keyAt, valueAt } = request;
    let at = keyAt;
    let id = 0;
    for (let goesOn = this.features.has(Feature.Collections); goesOn; at++) {
      if (at === valueAt || at - keyAt === COLLECTION_ID_BYTES_MAX) {
        throw new Refusal(Status.Invalid, "the key does not start with a collection's id");
      }
      id += (bytes[at]! & 0x7f) * 2 ** (7 * (at - keyAt));
      goesOn = bytes[at]! >= 0x80;
    }
    const collection = copy.collection(id);
    const key = textOf('a key', bytes, at, valueAt);
    const probe = PROBE.setText(id, key);
    if (vbucketOf(probe.bytes, probe.length, backend.map.vbuckets.length) !== request.vbucket) {
      throw new Refusal(Status.NotMyVBucket, 'the key belongs to another vBucket');
    }
    return { copy, collection, access: accessOf(collection), key };
  }
}
