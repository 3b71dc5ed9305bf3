/** Asking another copy where it stands, over a connection that stays open for a pull. */
import type { Position } from '../../format/replication.js';
import { ReplicationError } from '../../format/storage-errors.js';
import type { Store } from '../store/index.js';
import type { Channel } from './channel.js';
import type { Peer } from './peer.js';

/** It has either a position or an error. */
export interface Answer {
  peer: Peer;
  channel: Channel;
  position?: Position;
  error?: Error;
}

/** It fences the peer against every lower epoch. Closing the channel ends the wait for the answer. */
export function ask(
  { follower }: Store,
  peer: Peer,
  epoch: number,
  copies: number,
): { channel: Channel; answer: Promise<Answer> } {
  const channel = peer.connect();
  const answer = peer.greet(channel, follower.version, epoch, copies).then(
    (position) => ({ peer, channel, position }),
    (error: Error) => ({ peer, channel, error }),
  );
  return { channel, answer };
}

export function hangUp(answers: readonly Answer[]): void {
  for (const { channel } of answers)
    channel.close(new ReplicationError('the caller is done with it'));
}
