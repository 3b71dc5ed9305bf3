/**
 * Makes a replica the active copy. It fences the survivors with a new epoch, so that the old active
 * copy can no longer reach a majority, and then takes the history of whichever copy is furthest on.
 *
 * Every acknowledged durable write is on a majority. So it is on one of any copies that outnumber
 * the rest, and the copy of the highest rank among those has it.
 */
import { BucketNotFoundError } from '../../format/errors.js';
import { ownMembership } from '../../format/manifest.js';
import type { Position } from '../../format/replication.js';
import { FencedError, ReplicationError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/disk.js';
import { holdsStore } from '../../wal/folder.js';
import { readManifest } from '../../wal/manifest-file.js';
import { branchHistory } from '../store/failover-log.js';
import { openStore, type StoreOptions } from '../store/open-store.js';
import type { Runtime } from '../store/runtime.js';
import type { Store } from '../store/store.js';
import type { Channel } from './channel.js';
import { keepingAlive, type Peer } from './peer.js';
import { compareRanks, hasGoneBack, positionOf, rankOf } from './position.js';
import { Sink } from './sink.js';

/** The low part of an epoch is random, so that promotions that know nothing of each other differ. */
const EPOCH_STEP: number = 0x1_0000;

interface Answer {
  peer: Peer;
  channel: Channel;
  position?: Position;
  error?: Error;
}

interface Heard {
  channel: Channel | undefined;
}

/** What a cluster has settled before one of its copies is promoted. */
export interface Mandate {
  storeId: string;
  /** Above that of every earlier promotion. If a peer knows of a higher one, this one fails. */
  epoch: number;
  copies: number;
  /** How many copies it must hear from, its own included. With 0 it creates the store. */
  needed: number;
}

/** Leaves the store and the peers closed. */
export async function promoteStore(
  runtime: Runtime,
  folder: string,
  options: StoreOptions,
  peers: readonly Peer[],
  mandate?: Mandate,
): Promise<void> {
  const { disk, clock } = runtime;
  let store: Store | undefined;
  try {
    if (mandate?.needed !== 0 && !holdsStore(disk, folder)) {
      throw new BucketNotFoundError(`there is no store at ${folder}`);
    }
    const { storeId } = mandate ?? (await readManifest(disk, folder)).manifest;
    store = await openStore(runtime, folder, { ...options, replicaOf: storeId });
    store.upkeep.compactor.isPaused = true;
    await store.path.begin();
    const gathered = mandate ? gatherUnder(mandate, store, peers) : gather(store, peers);
    await becomeActive(
      store,
      await keepingAlive(clock, gathered),
      mandate?.copies ?? 1 + peers.length,
    );
  } catch (error) {
    await store?.close().catch(() => undefined);
    throw typedError(error);
  } finally {
    await Promise.allSettled(peers.map((peer) => peer.close()));
  }
  await store.close();
}

async function gatherUnder(
  { epoch, copies, needed }: Mandate,
  store: Store,
  peers: readonly Peer[],
): Promise<number> {
  const known = store.state.manifest.state.membership.epoch;
  if (known >= epoch) throw new FencedError(known);
  const answers = await Promise.all(peers.map((peer) => fence(store, peer, epoch, copies)));
  try {
    for (const { error } of answers) if (error instanceof FencedError) throw error;
    const heard = rankedCopies(store, answers);
    if (heard.length < needed) {
      throw new ReplicationError(
        `the promotion has heard from ${heard.length} copies and needs ${needed}: ${silencesOf(answers) || 'the others are empty'}`,
      );
    }
    if (needed > 0) await pull(store, heard[0]!, epoch);
    return epoch;
  } finally {
    hangUp(answers);
  }
}

/** Returns the epoch with which the survivors are fenced. */
async function gather(store: Store, peers: readonly Peer[]): Promise<number> {
  const { runtime, manifest } = store.state;
  let epoch = manifest.state.membership.epoch;
  // A copy that was active, or has hardly been a replica, has no count of the others.
  const count = Math.max(manifest.state.membership.copies, 1 + peers.length);
  for (;;) {
    epoch =
      (Math.floor(epoch / EPOCH_STEP) + 1) * EPOCH_STEP + runtime.randomBytes(2).readUInt16LE();
    const answers = await Promise.all(peers.map((peer) => fence(store, peer, epoch, count)));
    try {
      const higher = answers.flatMap(({ error }) =>
        error instanceof FencedError ? [error.epoch] : [],
      );
      if (higher.length === 0)
        return await takeNewest(store, answers, epoch, count).then(() => epoch);
      epoch = Math.max(...higher);
    } finally {
      hangUp(answers);
    }
  }
}

function hangUp(answers: readonly Answer[]): void {
  for (const { channel } of answers)
    channel.close(new ReplicationError('the promotion is done with it'));
}

async function fence({ state }: Store, peer: Peer, epoch: number, copies: number): Promise<Answer> {
  const channel = peer.connect();
  try {
    return {
      peer,
      channel,
      position: await peer.greet(channel, state, epoch, copies),
    };
  } catch (error) {
    return { peer, channel, error: error as Error };
  }
}

/** The copies that have a history, the one furthest on first. This store's own has no channel. */
function rankedCopies({ state }: Store, answers: readonly Answer[]): Heard[] {
  const own = positionOf(state);
  // Opening a restored backup starts a new branch, which must not outrank the writes since.
  const isRestored = answers.some(({ position }) => position && hasGoneBack(state, position));
  return (
    [{ channel: undefined, position: own }, ...answers]
      .flatMap(({ channel, position }) =>
        position === undefined ? [] : [{ channel, position, rank: rankOf(position) }],
      )
      // A new folder has never been sent anything.
      .filter(({ rank: [reached, , records] }) => reached > 0 || records > 0)
      .filter(({ channel }) => channel !== undefined || !isRestored)
      .sort((a, b) => compareRanks(b.rank, a.rank))
  );
}

/** Empty if all have answered. */
function silencesOf(answers: readonly Answer[]): string {
  return answers
    .flatMap(({ peer, error }) => (error ? `${peer.address}: ${error.message}` : []))
    .join('; ');
}

async function takeNewest(
  store: Store,
  answers: readonly Answer[],
  epoch: number,
  count: number,
): Promise<void> {
  const { state } = store;
  const copies = rankedCopies(store, answers);
  const [newest] = copies;
  const reasons = silencesOf(answers);
  const needed = Math.ceil(count / 2);
  if (copies.length < needed && reasons !== '') {
    throw new ReplicationError(
      `acknowledged writes could be on a copy that did not answer (${reasons}). Bring it back, or leave it out of replicas to promote without it`,
    );
  }
  if (newest === undefined) {
    throw new ReplicationError(
      `${state.place.folder} has never caught up with an active copy, so there is nothing to promote`,
    );
  }
  if (copies.length < needed) {
    state.health.notify(
      new ReplicationError(
        `the promotion has heard from ${copies.length} of the store's ${count} copies, so it may lack acknowledged writes`,
      ),
    );
  }
  await pull(store, newest, epoch);
}

async function pull(store: Store, { channel }: Heard, epoch: number): Promise<void> {
  if (channel === undefined) return;
  channel.send({ pull: positionOf(store.state) });
  // The pull stores it, and so fences this copy too should the promotion stop there.
  store.state.manifest.state.membership.epoch = epoch;
  await new Sink(store, channel).follow(await channel.expect('start'));
}

async function becomeActive({ state, path }: Store, epoch: number, copies: number): Promise<void> {
  await path.persisted();
  const manifest = state.manifest.state;
  for (const log of manifest.failoverLogs) log.isReplica = false;
  branchHistory(
    state.runtime,
    manifest.failoverLogs,
    epoch,
    (id) => state.vbuckets[id]!.summary.highSeqno,
  );
  manifest.membership = ownMembership(epoch, copies);
  await path.maintenance.commit();
}
