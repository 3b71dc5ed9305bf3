/**
 * Makes a replica the active copy. It fences the survivors with a new epoch, so that the old active
 * copy can no longer reach a majority, and then takes the history of whichever copy is furthest on.
 *
 * Every acknowledged durable write is on a majority. So it is on one of any copies that outnumber
 * the rest, and the copy of the highest rank among those has it.
 */
import { BucketNotFoundError } from '../../format/errors.js';
import { type Membership } from '../../format/manifest.js';
import type { Position } from '../../format/replication.js';
import { FencedError, ReplicationError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/io/disk.js';
import { holdsStore } from '../../wal/folder/folder.js';
import { readAnyManifest } from '../migration/format-1/manifest.js';
import { openStore, type Store, type StoreOptions } from '../store/index.js';
import type { Runtime } from '../runtime/runtime.js';
import { type Answer, ask, hangUp } from './answers.js';
import type { Channel } from './channel.js';
import { keepingAlive, type Peer } from './peer.js';
import { byRank, continues, hasGoneBack, positionOf, rankOf } from './position.js';
import { Sink } from './sink.js';

/** The low part of an epoch is random, so that promotions that know nothing of each other differ. */
const EPOCH_STEP: number = 0x1_0000;

interface Heard {
  channel: Channel | undefined;
  position: Position;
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

/** Outside a cluster, the copy's own count of the others says how many it must hear from. */
export interface OwnTerms {
  /** Goes ahead with fewer. */
  force: boolean;
}

/** Leaves the store and the peers closed. */
export async function promoteStore(
  runtime: Runtime,
  folder: string,
  options: StoreOptions,
  peers: readonly Peer[],
  terms: Mandate | OwnTerms,
): Promise<void> {
  const mandate = 'epoch' in terms ? terms : undefined;
  const force = 'force' in terms && terms.force;
  const { disk, clock } = runtime;
  let store: Store | undefined;
  try {
    if (mandate?.needed !== 0 && !holdsStore(disk, folder)) {
      throw new BucketNotFoundError(`there is no store at ${folder}`);
    }
    const storeId = mandate?.storeId ?? (await checkNamed(runtime, folder, peers, force));
    store = await openStore(runtime, folder, { ...options, replicaOf: storeId });
    store.replica.pauseCompaction(true);
    await store.begin();
    const gathered = mandate ? gatherUnder(mandate, store, peers) : gather(store, peers, force);
    await store.replica.becomeActive(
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

/** How many copies the store has, and how many of them a promotion must hear from, its own included. */
function quorumOf(
  { copies, fencedEpoch }: Membership,
  peers: readonly Peer[],
  answers: readonly Answer[] = [],
): { count: number; needed: number } {
  // A restored backup, or a copy that has hardly been a replica, has no count of the others.
  const theirCounts = answers.map(({ position }) => position?.membership.copies ?? 0);
  const count = Math.max(copies, 1 + peers.length, ...theirCounts);
  // A fenced copy knows that another has gone on without it, perhaps alone.
  return { count, needed: Math.max(Math.ceil(count / 2), fencedEpoch === 0 ? 1 : 2) };
}

function belowQuorum(finding: string, needed: number, remedy: string): ReplicationError {
  return new ReplicationError(
    `${finding}, and must hear from ${needed} to be sure of every acknowledged write. ${remedy}, or promote with force (--force) to go ahead without their writes`,
  );
}

/** Refuses a promotion that cannot reach a quorum before it changes any copy. Gives the store's id. */
async function checkNamed(
  { disk }: Runtime,
  folder: string,
  peers: readonly Peer[],
  force: boolean,
): Promise<string> {
  const { storeId, membership } = (await readAnyManifest(disk, folder)).manifest;
  const { count, needed } = quorumOf(membership, peers);
  if (force || 1 + peers.length >= needed) return storeId;
  throw belowQuorum(
    `the promotion names ${1 + peers.length} of the store's ${count} copies, counting its own`,
    needed,
    'Name the others in replicas (--replica)',
  );
}

async function gatherUnder(
  { epoch, copies, needed }: Mandate,
  store: Store,
  peers: readonly Peer[],
): Promise<number> {
  const known = store.follower.version.membership.epoch;
  if (known >= epoch) throw new FencedError(known);
  const answers = await Promise.all(peers.map((peer) => ask(store, peer, epoch, copies).answer));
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
async function gather(store: Store, peers: readonly Peer[], force: boolean): Promise<number> {
  const { runtime } = store;
  const { membership } = store.follower.version;
  const { count } = quorumOf(membership, peers);
  let epoch = Math.max(membership.epoch, membership.fencedEpoch);
  for (;;) {
    epoch =
      (Math.floor(epoch / EPOCH_STEP) + 1) * EPOCH_STEP + runtime.randomBytes(2).readUInt16LE();
    const answers = await Promise.all(peers.map((peer) => ask(store, peer, epoch, count).answer));
    try {
      const higher = answers.flatMap(({ error }) =>
        error instanceof FencedError ? [error.epoch] : [],
      );
      if (higher.length === 0) {
        const quorum = quorumOf(membership, peers, answers);
        await pull(store, newestOf(store, answers, quorum, force), epoch);
        return epoch;
      }
      epoch = Math.max(...higher);
    } finally {
      hangUp(answers);
    }
  }
}

/** The copies that have a history, the one furthest on first. This store's own has no channel. */
function rankedCopies(store: Store, answers: readonly Answer[]): Heard[] {
  const own = positionOf(store);
  // Opening a restored backup starts a new branch, which must not outrank the writes since.
  const isRestored = answers.some(({ position }) => position && hasGoneBack(store, position));
  const copies = byRank(
    [{ channel: undefined, position: own }, ...answers]
      .flatMap(({ channel, position }) => (position === undefined ? [] : [{ channel, position }]))
      .filter(
        ({ channel, position }) => hasHistory(position) && (channel !== undefined || !isRestored),
      ),
  );
  // The same goes for an active copy that was reopened after a power cut, and has written nothing.
  const longer = copies.find(({ position }) => continues(position, copies[0]!.position));
  return longer === undefined ? copies : [longer, ...copies.filter((copy) => copy !== longer)];
}

/** A new folder has never been sent anything. */
function hasHistory(position: Position): boolean {
  const [reached, , records] = rankOf(position);
  return reached > 0 || records > 0;
}

/** Empty if all have answered. */
function silencesOf(answers: readonly Answer[]): string {
  return answers
    .flatMap(({ peer, error }) => (error ? `${peer.address}: ${error.message}` : []))
    .join('; ');
}

function newestOf(
  store: Store,
  answers: readonly Answer[],
  { count, needed }: ReturnType<typeof quorumOf>,
  force: boolean,
): Heard {
  const { folder, health } = store;
  const copies = rankedCopies(store, answers);
  const [newest] = copies;
  const silences = silencesOf(answers);
  const finding = `the promotion has heard from ${copies.length} of the store's ${count} copies`;
  if (newest === undefined && (force || silences === '')) {
    throw new ReplicationError(
      `${folder} has never caught up with an active copy, so there is nothing to promote`,
    );
  }
  if (copies.length >= needed) return newest!;
  if (!force) {
    const remedy =
      silences === ''
        ? 'Name those that have the data, since copies that are empty or restored from a backup do not count'
        : `Bring back those that did not answer (${silences})`;
    throw belowQuorum(finding, needed, remedy);
  }
  health.notify(new ReplicationError(`${finding}, so it may lack acknowledged writes`));
  return newest!;
}

async function pull(store: Store, { channel }: Heard, epoch: number): Promise<void> {
  if (channel === undefined) return;
  // This fences the copy too, should the promotion stop half way through the pull.
  await store.replica.setEpoch(epoch, store.follower.version.membership.copies);
  await new Sink(store, channel).pull();
}
