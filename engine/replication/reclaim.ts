/**
 * An active copy that has crashed may have lost the unsynced end of its log, and with it writes that
 * were acknowledged because replicas had them. It takes those back before it serves anything.
 *
 * Invariant: it takes only a history that continues its own. Once it has written again, what a
 * replica has beyond the crash is another branch, which that replica sets aside.
 */
import { withRole } from '../../format/manifest.js';
import type { Position } from '../../format/replication.js';
import { FencedError, ReplicationError, StorageError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/io/disk.js';
import { branched, type Store } from '../store/index.js';
import { type Answer, ask, hangUp } from './answers.js';
import { keepingAlive, type Peer } from './peer.js';
import { byRank, continues, hasGoneBack, positionOf } from './position.js';
import { Sink } from './sink.js';

/** How long a replica has to show that it is there. */
const SILENCE_MS_MAX: number = 3000;
/** How long one that is there may take over a step. It may have a log of its own to replay. */
const STALL_MS_MAX: number = 60_000;

/** For a store that was opened with `awaitsReclaim`. A replica that is down does not hold it up. */
export async function reclaimLostWrites(store: Store, peers: readonly Peer[]): Promise<void> {
  const { runtime } = store;
  if (mayLackWrites(store)) await keepingAlive(runtime.clock, takeFromFurthest(store, peers));
  store.replica.endReclaim();
}

/** It stays true through opens that write nothing, such as that of a command that only reads. */
function mayLackWrites({ follower }: Store): boolean {
  const { closed, failoverLogs } = follower.version;
  // On a full disk, the branch that follows a crash has yet to start.
  if (!closed && !follower.hasBegun) return true;
  const highSeqnos = follower.seqnos('published');
  return failoverLogs.every(
    ({ restarts, seqnos }, id) => restarts[0]! > 0 && seqnos[0] === highSeqnos[id],
  );
}

async function takeFromFurthest(store: Store, peers: readonly Peer[]): Promise<void> {
  const answers = await Promise.all(peers.map((peer) => askInTime(store, peer, 1 + peers.length)));
  try {
    for (const { error } of answers) {
      if (!(error instanceof FencedError)) continue;
      await store.replica
        .fence(error)
        .catch((cause: unknown) => store.health.notify(typedError(cause)));
      throw error;
    }
    const own = positionOf(store);
    // Whether a restored backup takes the writes since is for its user to say.
    const [furthest] = byRank(
      answers.flatMap(({ position, ...rest }) =>
        position && continues(position, own) && !hasGoneBack(store, position)
          ? [{ ...rest, position }]
          : [],
      ),
    );
    if (furthest !== undefined) await pull(store, furthest);
  } finally {
    hangUp(answers);
  }
}

async function askInTime(store: Store, peer: Peer, copies: number): Promise<Answer> {
  const { runtime, follower } = store;
  const { channel, answer } = ask(store, peer, follower.version.membership.epoch, copies);
  const giveUp = (): void => channel.close(new ReplicationError('it did not answer in time'));
  const cancels = [
    runtime.clock.after(SILENCE_MS_MAX, () => channel.isTrusted || giveUp()),
    runtime.clock.after(STALL_MS_MAX, giveUp),
  ];
  return answer.finally(() => cancels.forEach((cancel) => cancel()));
}

async function pull(
  store: Store,
  { peer, channel, position }: Answer & { position: Position },
): Promise<void> {
  const { runtime, follower } = store;
  await store.begin();
  const { membership, failoverLogs: own } = follower.version;
  // The new branch starts where the replica ends. It must outrank every branch that this copy has
  // started before, since another replica may be on one of those.
  const theirs = withRole(position.logs, 'active');
  const logs = branched(runtime, theirs, membership.epoch, (id) => position.highSeqnos[id]!);
  logs.forEach((log, id) => (log.restarts[0] = own[id]!.restarts[0]! + 1));

  const sink = new Sink(store, channel, logs);
  let cancelTimer!: () => void;
  const watch = (messages: number): void => {
    cancelTimer = runtime.clock.after(STALL_MS_MAX, () =>
      sink.messages > messages
        ? watch(sink.messages)
        : channel.close(new ReplicationError(`it has sent nothing for ${STALL_MS_MAX} ms`)),
    );
  };
  watch(0);
  try {
    await sink.pull();
  } catch (error) {
    // An active copy must never be short of the start of its own branch.
    store.replica.branchHere();
    const cause = typedError(error);
    if (cause instanceof StorageError) throw cause;
    throw new ReplicationError(
      `the replica ${peer.address} has writes that this copy lost in a crash, and they could not be taken (${cause.message}). Open the store again, or stop that replica to go on without them`,
      { cause },
    );
  } finally {
    cancelTimer();
  }
}
