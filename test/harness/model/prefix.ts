/**
 * Decides whether recovered contents are a prefix of a history that holds all that was promised.
 *
 * Calls overlap, so their order is known only in part: by CAS, by key, and where one was answered
 * before another was made. The search starts with the promised steps, and takes in one more only
 * when the contents cannot be explained without it, along with all that must have come before. Each
 * step taken is in every explanation, so if this one fails there is none.
 */
import { Violation } from '../violation.js';
import { ABSENT, type Baseline, type Contents, isSameRevision } from './contents.js';
import { describeRevision, type Key, type Revision, type Stamp } from './documents.js';
import { type History, stampsOf, type Step } from './history.js';

export type CrashKind = 'kill' | 'power';

export interface Crash {
  kind: CrashKind;
  /** How many entries the journal had. */
  at: number;
  /** Only what was acknowledged before this entry must be there, if that is less than all. */
  promisedAt?: number;
}

export interface Verdict {
  /** Where the next history starts. */
  baseline: Baseline;
  /** Acknowledged writes whose seqnos are gone. None of them was promised to survive. */
  lostWrites: number;
}

const BASELINE: number = -1;

/** `nowMs` is when the contents were read. */
export function checkPrefix(
  history: History,
  crash: Crash,
  contents: Contents,
  nowMs: number,
): Verdict {
  const survivors = new PrefixSearch(history, crash, contents, nowMs).run();
  const acknowledged = history.steps.filter((step) => step.acknowledgedAt < crash.at);
  checkSeqnos(history, acknowledged, survivors, contents);
  const casMax = acknowledged
    .flatMap(stampsOf)
    .reduce((max, { cas }) => larger(max, BigInt(cas)), history.baseline.casMax);
  return {
    baseline: { ...contents, casMax },
    lostWrites: acknowledged.filter((step) =>
      stampsOf(step).some((stamp) => isBeyond(stamp, contents)),
    ).length,
  };
}

function isBeyond({ vbucket, seqno }: Stamp, { vbuckets }: Contents): boolean {
  return vbucket !== undefined && seqno! > vbuckets[vbucket]!.highSeqno;
}

function larger(a: bigint, b: bigint): bigint {
  return a > b ? a : b;
}

class PrefixSearch {
  readonly #history: History;
  readonly #crash: Crash;
  readonly #contents: Contents;
  readonly #nowMs: number;
  readonly #taken: Set<Step> = new Set();
  /** For each key, the place among its steps of the last one taken. */
  readonly #newest: Map<Key, number> = new Map();
  #calledAtMax: number = -1;
  #casMax: bigint = 0n;

  constructor(history: History, crash: Crash, contents: Contents, nowMs: number) {
    this.#history = history;
    this.#crash = crash;
    this.#contents = contents;
    this.#nowMs = nowMs;
  }

  run(): Set<Step> {
    const { baseline, steps, stepsByKey } = this.#history;
    const { revisions } = this.#contents;
    const keys = new Set([...baseline.revisions.keys(), ...stepsByKey.keys(), ...revisions.keys()]);
    for (const step of steps) if (this.#isPromised(step)) this.#take(step);
    for (const key of keys) if (this.#nextMatch(key) === undefined) throw this.#loss(key);

    for (const { stamp } of revisions.values()) {
      if (stamp !== undefined) this.#casMax = larger(this.#casMax, BigInt(stamp.cas));
    }
    for (let count = -1; count < this.#taken.size;) {
      count = this.#taken.size;
      for (const step of steps) if (this.#mustPrecede(step)) this.#take(step);
      for (const key of keys) {
        const index = this.#nextMatch(key);
        if (index === undefined) throw this.#gap(key);
        if (index !== BASELINE) this.#take(this.#stepsOf(key)[index]!);
      }
    }
    return this.#taken;
  }

  #isPromised(step: Step): boolean {
    const { kind, at, promisedAt = at } = this.#crash;
    return (kind === 'kill' ? step.acknowledgedAt : step.durableAt) < promisedAt;
  }

  #mustPrecede(step: Step): boolean {
    if (step.hasFailed || this.#taken.has(step)) return false;
    return (
      step.acknowledgedAt < this.#calledAtMax ||
      (step.cas !== undefined && step.cas < this.#casMax) ||
      [...step.writes.keys()].some((key) => (this.#newestStep(key)?.calledAt ?? -1) > step.calledAt)
    );
  }

  #take(step: Step): void {
    if (this.#taken.has(step)) return;
    this.#taken.add(step);
    this.#calledAtMax = Math.max(this.#calledAtMax, step.calledAt);
    this.#casMax = larger(this.#casMax, step.cas ?? 0n);
    for (const key of step.writes.keys()) {
      this.#newest.set(key, Math.max(this.#newestOf(key), this.#stepsOf(key).indexOf(step)));
    }
  }

  /** The key's first revision from `from` on that is the one recovered. */
  #nextMatch(key: Key, from: number = this.#newestOf(key)): number | undefined {
    const steps = this.#stepsOf(key);
    for (let index = from; index < steps.length; index++) {
      const step = steps[index];
      if (step !== undefined && step.calledAt >= this.#crash.at) break;
      if (!this.#holds(key, this.#revisionAt(key, index))) continue;
      // A failed write can only have been the log's last, so nothing hides any part of it.
      if (!step?.hasFailed || [...step.writes].every((write) => this.#holds(...write)))
        return index;
    }
    return undefined;
  }

  #holds(key: Key, revision: Revision): boolean {
    return isSameRevision(revision, this.#found(key), this.#nowMs);
  }

  #loss(key: Key): Violation {
    const found = this.#found(key);
    const promised = this.#revisionAt(key, this.#newestOf(key));
    const holds = `${key} holds ${describeRevision(found)}`;
    const failed = this.#stepsOf(key).find(
      (step) => step.hasFailed && this.#holds(key, step.writes.get(key)!),
    );
    if (failed !== undefined && failed.writes.size > 1) {
      return new Violation(
        'prefix',
        `${holds}, from ${failed.label}, of which the rest is missing`,
      );
    }
    if (found.document !== undefined && this.#nextMatch(key, BASELINE) === undefined) {
      return new Violation('no-invention', `${holds}, which no call wrote`);
    }
    const source = this.#newestStep(key)?.label ?? 'the last recovery';
    return new Violation(
      promised.document === undefined ? 'no-invention' : 'durability',
      `${holds}, but ${source} had left ${describeRevision(promised)} for good`,
    );
  }

  #gap(key: Key): Violation {
    const step = this.#newestStep(key)!;
    const isHalf = [...step.writes].some(([other, revision]) => {
      return other !== key && revision.document !== undefined && this.#holds(other, revision);
    });
    const proof = isHalf ? 'another part of it' : 'a later write';
    const message = `${key} holds ${describeRevision(this.#found(key))}: it lacks ${step.label}, though ${proof} survived`;
    return new Violation('prefix', message);
  }

  #found(key: Key): Revision {
    return this.#contents.revisions.get(key) ?? ABSENT;
  }

  #stepsOf(key: Key): readonly Step[] {
    return this.#history.stepsByKey.get(key) ?? [];
  }

  #newestOf(key: Key): number {
    return this.#newest.get(key) ?? BASELINE;
  }

  #newestStep(key: Key): Step | undefined {
    return this.#stepsOf(key)[this.#newestOf(key)];
  }

  #revisionAt(key: Key, index: number): Revision {
    const revisions = this.#stepsOf(key)[index]?.writes ?? this.#history.baseline.revisions;
    return revisions.get(key) ?? ABSENT;
  }
}

/** A seqno that survived is never given out again, and one that was lost only under a new uuid. */
function checkSeqnos(
  history: History,
  acknowledged: readonly Step[],
  survivors: ReadonlySet<Step>,
  contents: Contents,
): void {
  const { vbuckets } = contents;
  for (const { id, highSeqno } of history.baseline.vbuckets) {
    if (vbuckets[id]!.highSeqno >= highSeqno) continue;
    throw new Violation('sequence', `vBucket ${id} has gone back from seqno ${highSeqno}`);
  }
  for (const step of acknowledged) {
    for (const stamp of stampsOf(step)) {
      if (!isBeyond(stamp, contents)) continue;
      const { vbucket, seqno, uuid } = stamp;
      if (!survivors.has(step) && uuid !== vbuckets[vbucket!]!.uuid) continue;
      const message = `vBucket ${vbucket} will give out seqno ${seqno} again, which ${step.label} had`;
      throw new Violation('sequence', message);
    }
  }
}
