/** The extras of a sub-document request, which say what it does about the document as a whole. */
import type { Requirement } from '../../subdoc/mutation-plan.js';
import { Refusal, Status } from './status.js';

const UPSERT: number = 0x01;
const INSERT: number = 0x02;
const ACCESS_DELETED: number = 0x04;
const CREATE_AS_DELETED: number = 0x08;
const REVIVE: number = 0x10;
const FROM_REPLICA: number = 0x20;
const OF_MUTATIONS: number = UPSERT | INSERT | ACCESS_DELETED | CREATE_AS_DELETED | REVIVE;
const REQUIREMENTS: readonly Requirement[] = ['present', 'either', 'absent'];

export interface LookupExtras {
  accessDeleted: boolean;
  fromReplica: boolean;
}

export interface MutationExtras {
  requires: Requirement;
  /** A tombstone counts as the document, and stays a tombstone unless the call `revives` it. */
  accessDeleted: boolean;
  /** Where there is nothing, the call makes a tombstone. */
  createsAsDeleted: boolean;
  revives: boolean;
  expiry: number;
  /** The transcoder's. Without them the document keeps its own. */
  userFlags: number | undefined;
}

/** The document flags u8, if any is set. */
export function lookupExtrasIn(extras: Buffer): LookupExtras {
  const flags = extras[0] ?? 0;
  if (flags !== 0 && flags !== ACCESS_DELETED && flags !== FROM_REPLICA) throw unsupported(flags);
  return { accessDeleted: flags === ACCESS_DELETED, fromReplica: flags === FROM_REPLICA };
}

/** Expiry u32, user flags u32 and the document flags u8. Each may be left out, but user flags need an expiry. */
export function mutationExtrasIn(extras: Buffer): MutationExtras {
  const flags = extras.length % 4 === 1 ? extras.at(-1)! : 0;
  const has = (flag: number): boolean => (flags & flag) !== 0;
  const requires = REQUIREMENTS[flags & (UPSERT | INSERT)];
  if (requires === undefined || has(~OF_MUTATIONS)) throw unsupported(flags);
  if (has(REVIVE) && (!has(ACCESS_DELETED) || has(CREATE_AS_DELETED))) {
    throw new Refusal(Status.Invalid, 'ReviveDocument needs AccessDeleted, and no CreateAsDeleted');
  }
  return {
    requires,
    accessDeleted: has(ACCESS_DELETED | CREATE_AS_DELETED),
    createsAsDeleted: has(CREATE_AS_DELETED),
    revives: has(REVIVE),
    expiry: extras.length >= 4 ? extras.readUInt32BE() : 0,
    userFlags: extras.length >= 8 ? extras.readUInt32BE(4) : undefined,
  };
}

function unsupported(flags: number): Refusal {
  return new Refusal(
    Status.NotSupported,
    `document flags 0x${flags.toString(16)} are not supported`,
  );
}
