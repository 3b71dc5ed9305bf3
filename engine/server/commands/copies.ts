/** What a client asks about a document's other copies: a replica's, and the one on disk. */
import { setTimeout } from 'node:timers/promises';
import {
  type DocumentView,
  notFound,
  type Store,
  type VBucketInfo,
  viewOf,
} from '../../store/index.js';
import { type Request, writeUint64 } from '../protocol/frame.js';
import { Refusal, Status } from '../protocol/status.js';
import type { Addressee, Session } from '../session.js';
import { documentReply } from './documents.js';

const REPLICA_TIMEOUT_MS: number = 2000;
/** Longer than a replica takes to sync when nobody asks it to. */
const REPLICA_WAIT_MS: number = 250;
const REPLICA_POLL_MS: number = 5;

/** Inspects the document as this copy has it, or the first to answer of those that it stands for. */
export async function fromReplica(
  request: Request,
  { copy, access, key }: Addressee,
  inspect: (document: DocumentView) => Buffer,
): Promise<Buffer> {
  if (!copy.standsForReplicas) {
    return access.view(key, {}, (document) => {
      if (document === undefined) throw notFound(key);
      return inspect(document);
    });
  }
  const { store, replicaSet } = copy.context;
  const { id } = store.catalog.resolve(access.collection);
  const bytes = await Promise.any(
    replicaSet.links.map((link) => link.read(id, key, REPLICA_TIMEOUT_MS)),
  ).catch(({ errors }: AggregateError) => {
    // Not a temporary failure, which the SDK would retry while its caller waits for the other copies.
    throw new Refusal(Status.Busy, errors.map(({ message }: Error) => message).join('; '));
  });
  if (bytes.length === 0) throw notFound(key);
  return inspect(viewOf(copy.store.view.recordIn(bytes), copy.vbucket(request.vbucket)));
}

export function getReplica(request: Request, session: Session): Promise<Buffer> {
  return fromReplica(
    request,
    session.addressee(request, 'replica'),
    ({ body, flags, datatype, cas }) =>
      session.reply(request, documentReply(body, flags, datatype, cas)),
  );
}

/** The last seqno that a branch of the vBucket's history shares with the present one. */
export function branchEnd(store: Store, vbucket: VBucketInfo, uuid: number): number | undefined {
  const { uuids, seqnos } = store.follower.version.failoverLogs[vbucket.id]!;
  const place = uuids.indexOf(uuid);
  if (place === -1) return undefined;
  return Math.min(vbucket.seqnoBefore(Infinity), ...seqnos.slice(0, place));
}

/**
 * The SDK polls this for `durabilityPersistTo` and `durabilityReplicateTo`. The value is
 * failed-over u8, vBucket u16, uuid u64, persisted seqno u64 and current seqno u64, and after a
 * failover the old uuid u64 and its last seqno u64.
 *
 * A copy that stands for its replicas is asked in their place too, so its answer must be true of
 * both. Waiting for them here spares the SDK a pause of half a second before it asks again.
 */
export async function observeSeqno(request: Request, session: Session): Promise<Buffer> {
  const copy = session.service.backend.copyOf(request.vbucket, 'any');
  const vbucket = copy.vbucket(request.vbucket);
  if (request.value.length !== 8) throw new Refusal(Status.Invalid, 'a uuid takes eight bytes');
  const uuid = Number(request.value.readBigUInt64BE());
  const { store, replicaSet } = copy.context;
  const { lastCommit } = store.follower;
  const seqno = vbucket.seqnoBefore(Infinity);
  await copy.bucket.persisted();
  const end = branchEnd(store, vbucket, uuid);
  if (end === undefined) throw new Refusal(Status.NotFound, 'the vBucket never had that uuid');

  const isAlone = !copy.standsForReplicas;
  const deadline = performance.now() + REPLICA_WAIT_MS;
  while (!isAlone && replicaSet.persistedBy(1) < lastCommit && performance.now() < deadline) {
    await setTimeout(REPLICA_POLL_MS);
  }
  const hasFailedOver = uuid !== vbucket.uuid;
  // The SDK compares only the seqnos, and would take a later write for one that a failover lost.
  const reached = Math.min(seqno, end);
  const numbers = [
    vbucket.uuid,
    isAlone || replicaSet.persistedBy(1) >= lastCommit ? reached : 0,
    isAlone || replicaSet.receivedBy(1) >= lastCommit ? reached : 0,
    ...(hasFailedOver ? [uuid, end] : []),
  ];
  const value = Buffer.alloc(3 + 8 * numbers.length, Number(hasFailedOver));
  value.writeUInt16BE(request.vbucket, 1);
  numbers.forEach((number, place) => writeUint64(value, number, 3 + 8 * place));
  return session.reply(request, { value });
}
