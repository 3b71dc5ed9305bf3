/** Each side shows that it knows the secret, without sending it. The side that connected goes first. */
import { createHmac, timingSafeEqual } from 'node:crypto';
import {
  type Hello,
  malformed,
  type Position,
  PROTOCOL_VERSION,
} from '../../format/replication.js';
import {
  FencedError,
  ForeignFolderError,
  ReplicaRefusedError,
  ReplicationError,
} from '../../format/storage-errors.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Channel } from './channel.js';
import { checkPosition } from './position.js';

const NONCE_BYTES: number = 24;

/** For the side that connected. Gives the replica's position. */
export async function introduce(
  runtime: Runtime,
  channel: Channel,
  secret: string,
  hello: Hello,
): Promise<Position> {
  await proveToReplica(runtime, channel, secret);
  channel.send({ hello });
  const { position, refusal } = await channel.receive();
  if (refusal === undefined) return checkPosition(position, hello.settings.vbuckets);
  if (refusal.code === 'FENCED') throw new FencedError(refusal.epoch);
  if (refusal.code === 'FOREIGN_FOLDER') throw new ForeignFolderError(refusal.message);
  throw new (refusal.code === 'REPLICA_REFUSED' ? ReplicaRefusedError : ReplicationError)(
    refusal.message,
  );
}

export async function proveToReplica(
  runtime: Runtime,
  channel: Channel,
  secret: string,
): Promise<void> {
  const [own, theirs] = await swapNonces(runtime, channel);
  channel.send({ proof: { mac: macOf(secret, 'caller', own, theirs) } });
  const { proof } = await channel.receive();
  if (proof === undefined || !isSame(proof.mac, macOf(secret, 'replica', own, theirs))) {
    throw new ReplicaRefusedError('the replica has another secret');
  }
  channel.trust();
}

export async function proveToCaller(
  runtime: Runtime,
  channel: Channel,
  secret: string,
): Promise<void> {
  const [own, theirs] = await swapNonces(runtime, channel);
  const { mac } = await channel.expect('proof');
  if (!isSame(mac, macOf(secret, 'caller', theirs, own))) {
    throw new ReplicaRefusedError('the caller has another secret');
  }
  channel.trust();
  channel.send({ proof: { mac: macOf(secret, 'replica', theirs, own) } });
}

/** Tells the caller why, and closes the channel. */
export function refuse(channel: Channel, error: Error & { code?: string; epoch?: number }): void {
  const { code = '', message, epoch = 0 } = error;
  channel.send({ refusal: { code, message: message.slice(0, 1000), epoch } });
  channel.close(error);
}

async function swapNonces(runtime: Runtime, channel: Channel): Promise<[Buffer, Buffer]> {
  const own = runtime.randomBytes(NONCE_BYTES);
  channel.send({ challenge: { version: PROTOCOL_VERSION, nonce: own } });
  const { version, nonce } = await channel.expect('challenge');
  if (version !== PROTOCOL_VERSION) {
    throw new ReplicaRefusedError(
      `the peer speaks version ${version} of the protocol, and this settledb ${PROTOCOL_VERSION}`,
    );
  }
  if (nonce.length !== NONCE_BYTES) throw malformed('a nonce of the wrong length');
  return [own, nonce];
}

function macOf(secret: string, side: string, callerNonce: Buffer, replicaNonce: Buffer): Buffer {
  return createHmac('sha256', secret)
    .update(`settledb ${side}`)
    .update(callerNonce)
    .update(replicaNonce)
    .digest();
}

function isSame(given: Buffer, expected: Buffer): boolean {
  return given.length === expected.length && timingSafeEqual(given, expected);
}
