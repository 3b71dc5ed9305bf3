/**
 * Every write of a run, and what each fault leaves of the promises made for them.
 *
 * A store's history is one sequence. So an acknowledged write whose level outlasts a fault vouches
 * for itself, and for every outcome that was known before it began, aborts included.
 */
import { DurabilityLevel } from '../../../engine/store/index.js';
import { Violation } from '../violation.js';

/** One process's time as an active copy. */
export interface Reign {
  /** How many promotions came before its folder's. */
  term: number;
  began: number;
  /** A promotion has begun since. */
  isDeposed: boolean;
  /** That promotion has ended. */
  isFenced: boolean;
}

/** Keys that are always written together: by a batch, if there are several. */
export interface Slot {
  collection: string;
  keys: readonly string[];
  writes: Write[];
}

/** The id of the write whose document a key holds. */
export type Held = number | undefined;

export interface Write {
  id: number;
  reign: Reign;
  level: DurabilityLevel;
  /** What it leaves under each key of its slot. */
  leaves: readonly Held[];
  ended: number;
  outcome: 'unknown' | 'acknowledged' | 'aborted' | 'refused';
  /** No fault since has been one that may undo its outcome. */
  isCertain: boolean;
  /** The copies that its level counted on still have it. */
  outlastsFailover: boolean;
  /** The replicas among those copies still have it, whatever has become of the active one. */
  isOnReplica: boolean;
  beganFenced: boolean;
  wasRead: boolean;
}

const { None, MajorityAndPersistOnMaster, PersistToMajority } = DurabilityLevel;

export class Ledger {
  readonly #writes: Write[] = [];
  readonly #reigns: Reign[] = [];
  /** Acknowledged durable writes that an active copy was last seen to be without. */
  readonly #missing: Map<Write, Slot> = new Map();
  #moment: number = 0;

  /** Orders events. A write's id is the moment at which it began. */
  tick(): number {
    return ++this.#moment;
  }

  newReign(term: number, isFenced: boolean): Reign {
    const reign = { term, began: this.tick(), isDeposed: isFenced, isFenced };
    this.#reigns.push(reign);
    return reign;
  }

  /** `stores` says which keys get a document. The others are removed. */
  begin(reign: Reign, slot: Slot, level: DurabilityLevel, stores: readonly boolean[]): Write {
    const id = this.tick();
    const write: Write = {
      id,
      reign,
      level,
      leaves: stores.map((isStored) => (isStored ? id : undefined)),
      ended: Infinity,
      outcome: 'unknown',
      isCertain: false,
      outlastsFailover: level !== None,
      isOnReplica: level !== None,
      beganFenced: reign.isFenced,
      wasRead: false,
    };
    this.#writes.push(write);
    slot.writes.push(write);
    return write;
  }

  end(write: Write, outcome: Write['outcome']): void {
    if (outcome === 'unknown') return;
    const isAcknowledged = outcome === 'acknowledged';
    write.outcome = outcome;
    write.ended = this.tick();
    write.isCertain =
      outcome === 'refused' || !write.reign.isDeposed || (isAcknowledged && write.outlastsFailover);
    if (isAcknowledged && write.beganFenced && write.level !== None)
      throw new Violation('fencing', `an old active copy committed ${describe(write)}`);
    if (!isAcknowledged && write.isCertain && write.wasRead)
      throw new Violation('no-invention', `${describe(write)} had been read`);
  }

  /** A copy is back, without its writes below `level`. */
  copyLost(level: number, wasActive: boolean): void {
    for (const write of this.#writes) {
      if (write.level >= level) continue;
      write.outlastsFailover = false;
      write.isOnReplica &&= wasActive;
    }
  }

  /** Gives the least level that a copy in this role had to have on its disk. */
  static syncedLevel(wasActive: boolean): DurabilityLevel {
    return wasActive ? MajorityAndPersistOnMaster : PersistToMajority;
  }

  /** If every replica answers when it is reopened, it must take back what they have. */
  activeLostPower(doReplicasAnswer: boolean): void {
    this.#keepOnly(
      ({ level, isOnReplica }) =>
        level >= MajorityAndPersistOnMaster || (doReplicasAnswer && isOnReplica),
    );
  }

  /** A write may be lost to the store where its level allows, but while a replica has it, never silently. */
  checkSetAside(hasPurged: boolean, isSetAside: (key: string, write: Write) => boolean): void {
    const owed = [...this.#missing].filter(([{ isOnReplica }]) => isOnReplica);
    for (const [write, { keys, writes }] of owed) {
      // A removal leaves no trace once its tombstone is purged and the other history replaces the key.
      const isMoot = (at: number): boolean =>
        hasPurged && write.leaves[at] === undefined && writes.at(-1)!.reign !== write.reign;
      if (!keys.every((key, at) => isSetAside(key, write) || isMoot(at)))
        throw new Violation('durability', `${describe(write)} is neither kept nor set aside`);
    }
  }

  /** The slot could not be read after an open, which may have taken its missing writes back. */
  forgetMissing(slot: Slot): void {
    for (const write of slot.writes) this.#missing.delete(write);
  }

  /** Call it when a promotion begins, and again when it has ended. */
  failOver(hasEnded: boolean): void {
    for (const reign of this.#reigns) {
      reign.isDeposed = true;
      reign.isFenced ||= hasEnded;
    }
    this.#keepOnly(({ outlastsFailover }) => outlastsFailover);
  }

  /**
   * Checks what a copy held under some of a slot's keys, by their index. `since` is when the read
   * began, if the copy had to be up to date then.
   */
  checkRead(slot: Slot, found: ReadonlyMap<number, Held>, since: number | undefined): void {
    const seen = [...found].map(([at, id]) => `${slot.keys[at]} = ${id ?? 'nothing'}`).join(', ');
    const matches = slot.writes.filter(({ leaves }) =>
      [...found].every(([at, id]) => leaves[at] === id),
    );
    const isBlank = [...found.values()].every((id) => id === undefined);
    if (matches.length === 0 && !isBlank)
      throw new Violation('prefix', `no whole write leaves ${seen}`);
    const possible = matches.filter(
      ({ outcome, isCertain }) => outcome === 'acknowledged' || !isCertain,
    );
    if (!isBlank) {
      if (possible.length === 0)
        throw new Violation('no-invention', `${seen} was read, from ${describe(matches[0]!)}`);
      possible[0]!.wasRead = true;
    }
    if (since === undefined) return;
    this.#noteMissing(slot, possible, since);
    const owed = slot.writes.filter(
      ({ outcome, isCertain, ended }) => outcome === 'acknowledged' && isCertain && ended < since,
    );
    if (owed.length === 0) return;
    if (possible.some((write) => !owed.some((later) => precedes(write, later)))) return;
    throw new Violation('durability', `${seen} was read after ${describe(owed.at(-1)!)}`);
  }

  #noteMissing(slot: Slot, possible: readonly Write[], since: number): void {
    // A dropped collection's writes are not set aside.
    if (slot.collection !== '_default') return;
    for (const write of slot.writes) {
      if (write.outcome !== 'acknowledged' || !write.isOnReplica || write.ended > since) continue;
      if (possible.every((found) => precedes(found, write))) this.#missing.set(write, slot);
      else if (possible.some(({ reign }) => reign === write.reign)) this.#missing.delete(write);
    }
  }

  #keepOnly(outlasts: (write: Write) => boolean): void {
    const vouches = (write: Write): boolean =>
      write.outcome === 'acknowledged' && write.isCertain && outlasts(write);
    const horizon = this.#writes.findLast(vouches)?.id ?? 0;
    for (const write of this.#writes) {
      if (write.outcome !== 'refused' && write.ended > horizon && !vouches(write))
        write.isCertain = false;
    }
  }
}

function precedes(a: Write, b: Write): boolean {
  if (a.reign === b.reign) return a.ended < b.id;
  return (a.reign.term - b.reign.term || a.reign.began - b.reign.began) < 0;
}

function describe({ id, level, outcome }: Write): string {
  return `write ${id} (${DurabilityLevel[level]}, ${outcome})`;
}
