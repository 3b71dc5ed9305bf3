import { basename } from 'node:path';
import { formatCas } from '../../format/cas.js';
import {
  DurabilityImpossibleError,
  InvalidDurabilityPersistToLevel,
  InvalidDurabilityReplicateToLevel,
} from '../../format/errors.js';
import { REPLICAS_MAX } from '../../format/limits.js';
import type { ReplicaSet } from '../replication/replica-set.js';
import {
  DurabilityLevel,
  type HeldLocks,
  type Revision,
  type Store,
  type WriteControls,
} from '../store/index.js';
import { checkBoolean, checkDurabilityLevel, checkMilliseconds, show } from './arguments.js';
import type { WriteOptions } from './options.js';
import { type MutationResult, MutationToken } from './results.js';

/** The buckets that are attached to an owner. */
export interface Guests {
  readonly count: number;
  /** Runs `close` once they can do without the store, and then sends them to the next owner. */
  handOver(close: () => Promise<void>): Promise<void>;
}

/** What one bucket's calls share where they run: the store, and the defaults that the bucket was opened with. */
export class BucketContext {
  readonly store: Store;
  readonly replicaSet: ReplicaSet;
  readonly name: string;
  /** Undefined unless the owner listens. */
  guests: Guests | undefined;
  /** Set only for an attached bucket, whose locks end with it. */
  readonly locks: HeldLocks | undefined;
  #defaults: WriteControls;

  constructor(store: Store, replicaSet: ReplicaSet, waitIfBusy: boolean, locks?: HeldLocks) {
    this.store = store;
    this.replicaSet = replicaSet;
    this.name = basename(store.folder);
    this.locks = locks;
    this.#defaults = { level: DurabilityLevel.None, waitIfBusy, timeoutMs: undefined };
  }

  /** Whether the calls come from an attached bucket. */
  get isOfGuest(): boolean {
    return this.locks !== undefined;
  }

  close(): Promise<void> {
    const close = (): Promise<void> => this.store.close();
    return this.guests?.handOver(close) ?? close();
  }

  controls(options: WriteOptions): WriteControls {
    const { waitIfBusy, timeout } = options;
    const { durabilityLevel } = this.store.settings();
    if (durabilityLevel !== this.#defaults.level)
      this.#defaults = { ...this.#defaults, level: durabilityLevel };
    const defaults = this.#defaults;
    const replicas = legacyDurability(options, this.replicaSet.replicas);
    const level = Math.max(defaults.level, levelOf(options));
    if (
      level === defaults.level &&
      replicas === undefined &&
      waitIfBusy === undefined &&
      timeout === undefined
    ) {
      return defaults;
    }
    return {
      level,
      waitIfBusy: checkBoolean('waitIfBusy', waitIfBusy, defaults.waitIfBusy),
      // As in the SDK, 0 asks for the default.
      timeoutMs: checkMilliseconds('timeout', timeout ?? 0) || undefined,
      replicas,
    };
  }

  readonly mutationResult = (revision: Revision): MutationResult => {
    const { rev, seqno, created } = revision;
    const { id, uuid } = revision.owner!;
    const cas = formatCas(revision.casSeconds, revision.casNanos);
    return { cas, rev, seqno, token: new MutationToken(this.name, id, uuid, seqno), created };
  };
}

function levelOf(options: WriteOptions): DurabilityLevel {
  const { durabilityLevel, durabilityPersistTo, durabilityReplicateTo } = options;
  const level =
    durabilityLevel === undefined ? DurabilityLevel.None : checkDurabilityLevel(durabilityLevel);
  if (checkBoolean('durable', options.durable, false)) return DurabilityLevel.PersistToMajority;
  if (durabilityPersistTo) return Math.max(level, DurabilityLevel.MajorityAndPersistOnMaster);
  return durabilityReplicateTo ? Math.max(level, DurabilityLevel.Majority) : level;
}

/** The active copy is the first of those that `durabilityPersistTo` counts. */
function legacyDurability(options: WriteOptions, replicas: number): WriteControls['replicas'] {
  const { durabilityPersistTo = 0, durabilityReplicateTo = 0 } = options;
  if (durabilityPersistTo === 0 && durabilityReplicateTo === 0) return undefined;
  if (!isCount(durabilityPersistTo, 1 + REPLICAS_MAX)) {
    throw new InvalidDurabilityPersistToLevel(
      `durabilityPersistTo must be from 0 to ${1 + REPLICAS_MAX}, not ${show(durabilityPersistTo)}`,
    );
  }
  if (!isCount(durabilityReplicateTo, REPLICAS_MAX)) {
    throw new InvalidDurabilityReplicateToLevel(
      `durabilityReplicateTo must be from 0 to ${REPLICAS_MAX}, not ${show(durabilityReplicateTo)}`,
    );
  }
  const needed = Math.max(durabilityPersistTo - 1, durabilityReplicateTo);
  if (needed > replicas) {
    throw new DurabilityImpossibleError(
      `the write asks for replicas, and the bucket has ${replicas === 0 ? 'none' : `only ${replicas}`}`,
    );
  }
  return { received: durabilityReplicateTo, persisted: Math.max(0, durabilityPersistTo - 1) };
}

function isCount(value: number, max: number): boolean {
  return Number.isInteger(value) && value >= 0 && value <= max;
}
