/**
 * What an owner and an attached bucket say to each other. A message is a frame of `wire.ts`, which starts with its kind.
 *
 * Invariant: the frame and `Hello` keep their form in every version, so that any two can tell whether
 * they can talk. Any other change to a message, a value or a call's arguments needs a new version.
 */

export const PROTOCOL_VERSION: number = 1;

export const FromOwner = {
  /** The protocol's version, the process id, and a challenge. */
  Hello: 0,
  /** The owner's id. */
  Welcome: 1,
  /** A call's id, and its result. */
  Result: 2,
  /** A call's id, and its error. */
  Failure: 3,
  /** A call's id, the id of this run of its function or 0 if no answer is wanted, and the argument. */
  Callback: 4,
  /** A number, and the codebook that later values mean by it. */
  Codebook: 5,
  /** The owner is still at work. */
  Beat: 6,
  /** Whether all is synced. The owner has closed, and no call that it has left unanswered took effect. */
  Farewell: 7,
  /** The number of the codebook to encode a collection's documents with, and its scope and name. */
  Offer: 8,
} as const;

export const ToOwner = {
  /** The `Terms`. The file that answers the challenge is in the folder. */
  Proof: 0,
  /** Its id, its name, the run of a transaction that it comes from or 0, its collection's scope, name and snapshot or transaction, each perhaps undefined, and its arguments. */
  Call: 1,
  /** A run's id, and its result. */
  Return: 2,
  /** A run's id. What it threw stays with the caller. */
  Throw: 3,
  /** A call's id. */
  Abort: 4,
  /** The id of something that the owner keeps. */
  Release: 5,
} as const;

export interface Terms {
  waitIfBusy: boolean;
  /** False for the second connection of a bucket, which only asks. */
  isBucket: boolean;
}

const KIB: number = 1024;
const MIB: number = 1024 * KIB;

/** Of a message before the peer has shown who it is. */
export const GREETING_BYTES_MAX: number = KIB;
/** Of a message to the owner. The largest batch fits. */
export const REQUEST_BYTES_MAX: number = 40 * MIB;
export const REQUEST_VALUES_MAX: number = 500_000;
/** What each value of a message counts for beside its bytes. */
export const VALUE_BYTES: number = 32;
/** What a call counts for beside its message, for as long as it is under way. */
export const CALL_BYTES: number = 2 * KIB;
/** The owner reads no more from a bucket whose calls under way count for this much. */
export const CALLS_BYTES_MAX: number = 64 * MIB;
/**
 * A bucket sends a call only while those under way count for less. So the owner goes on reading, and gets
 * the commit or the result of an update that they may all be waiting for.
 */
export const WINDOW_BYTES: number = 8 * MIB;
/** How often the owner says that it is still at work. */
export const BEAT_MS: number = 200;

/** The peer has broken the protocol, and the connection is ended. */
export class ProtocolError extends Error {}
