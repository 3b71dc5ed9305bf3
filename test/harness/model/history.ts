/** Runs a workload's journal through the reference model, and checks each answer on the way. */
import { isDeepStrictEqual } from 'node:util';
import { DurabilityLevel } from '../../../engine/store/index.js';
import { Violation } from '../violation.js';
import type { BackupArgs } from '../workload/bucket-operations.js';
import type { CallEntry, EndEntry, JournalEntry } from '../workload/journal.js';
import { OPERATIONS } from '../workload/operations.js';
import type { Baseline } from './contents.js';
import { Draft, type Key, Refusal, type Revision, type Stamp } from './documents.js';

const SHOWN_LENGTH_MAX: number = 200;
const SHOWN_KEY_LENGTH_MAX: number = 40;

/** A call that wrote, or may have. Times are places in the journal. */
export interface Step {
  label: string;
  calledAt: number;
  /** Infinity unless it was acknowledged. */
  acknowledgedAt: number;
  /** From here on it must survive a power cut. */
  durableAt: number;
  /** It ended in an I/O error. Later calls did not see it, but recovery may. */
  hasFailed: boolean;
  /** One clock gives out every CAS, so this is the step's place in commit order. */
  cas: bigint | undefined;
  writes: ReadonlyMap<Key, Revision>;
}

export interface Backup {
  folderName: string;
  calledAt: number;
  /** Infinity unless it succeeded. */
  acknowledgedAt: number;
}

export interface History {
  backups: readonly Backup[];
  baseline: Baseline;
  /** In the order of their calls, which for any one key is also the order of their writes. */
  steps: readonly Step[];
  stepsByKey: ReadonlyMap<Key, readonly Step[]>;
}

type End = EndEntry & { at: number };

export function buildHistory(baseline: Baseline, journal: readonly JournalEntry[]): History {
  const ends = new Map<number, End>();
  journal.forEach((entry, at) => entry.type === 'end' && ends.set(entry.id, { ...entry, at }));

  const documents = new Map([...baseline.revisions].map(([key, { document }]) => [key, document]));
  const steps: Step[] = [];
  const backups: Backup[] = [];
  const stepsByKey = new Map<Key, Step[]>();
  journal.forEach((call, calledAt) => {
    if (call.type !== 'call') return;
    const end = ends.get(call.id);
    const step = modelStep(call, calledAt, end, new Draft(documents, call.nowMs));
    if (OPERATIONS[call.name]!.promises === 'all-before' && step.acknowledgedAt < Infinity) {
      for (const earlier of steps.filter(({ acknowledgedAt }) => acknowledgedAt < calledAt)) {
        earlier.durableAt = Math.min(earlier.durableAt, step.acknowledgedAt);
      }
    }
    if (call.name === 'backup') {
      const { folderName } = call.args as BackupArgs;
      backups.push({ folderName, calledAt, acknowledgedAt: step.acknowledgedAt });
    }
    if (step.writes.size > 0) steps.push(step);
    for (const [key, { document }] of step.writes) {
      if (!step.hasFailed) documents.set(key, document);
      if (!stepsByKey.has(key)) stepsByKey.set(key, []);
      stepsByKey.get(key)!.push(step);
    }
  });
  checkStampsRise(baseline, steps);
  return { baseline, backups, steps, stepsByKey };
}

function modelStep(call: CallEntry, calledAt: number, end: End | undefined, draft: Draft): Step {
  const operation = OPERATIONS[call.name]!;
  const { keys } = call.args;
  const shownKeys = keys.map((key) => key.slice(0, SHOWN_KEY_LENGTH_MAX));
  const label = `call ${call.id} (${[call.name, ...shownKeys].join(' ')}, ${DurabilityLevel[call.level]})`;
  const { value, refusals } = expectedAnswer(call, draft);
  const isAnswered = end !== undefined && end.failure === undefined;
  if (isAnswered) {
    const isRight =
      end.refusal === undefined
        ? refusals === undefined && isDeepStrictEqual(end.value, value)
        : refusals?.includes(end.refusal);
    if (!isRight) {
      const [given, due] = [end.refusal ?? show(end.value), refusals?.join(' or ') ?? show(value)];
      throw new Violation('no-invention', `${label} gave ${given}, not ${due}`);
    }
  }

  const stampOf = (key: Key): Stamp | undefined => end?.stamps?.[keys.lastIndexOf(key)];
  const writes = new Map(
    [...draft.writes].map(([key, document]) => [key, { document, stamp: stampOf(key) }]),
  );
  const acknowledgedAt = isAnswered ? end.at : Infinity;
  const isDurable =
    operation.promises === 'itself' || call.level >= DurabilityLevel.MajorityAndPersistOnMaster;
  const cas = end?.stamps?.[0]?.cas;
  return {
    label,
    calledAt,
    acknowledgedAt,
    durableAt: isDurable ? acknowledgedAt : Infinity,
    hasFailed: end?.failure !== undefined,
    cas: cas === undefined ? undefined : BigInt(cas),
    writes,
  };
}

function expectedAnswer(
  { name, args }: CallEntry,
  draft: Draft,
): { value?: unknown; refusals?: readonly string[] } {
  try {
    return { value: OPERATIONS[name]!.effect(draft, args) };
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    draft.writes.clear();
    return { refusals: error.codes };
  }
}

function show(value: unknown): string {
  return JSON.stringify(value)?.slice(0, SHOWN_LENGTH_MAX) ?? 'success';
}

export function stampsOf(step: Step): Stamp[] {
  return [...step.writes.values()].flatMap(({ stamp }) => stamp ?? []);
}

function checkStampsRise(baseline: Baseline, steps: readonly Step[]): void {
  const stamped = steps
    .flatMap((step) => stampsOf(step).map((stamp) => ({ ...stamp, cas: BigInt(stamp.cas), step })))
    .sort((a, b) => Number(a.cas - b.cas));
  const highSeqnos = baseline.vbuckets.map(({ highSeqno }) => highSeqno);
  let { casMax } = baseline;
  for (const { cas, seqno, vbucket, step } of stamped) {
    if (cas <= casMax) {
      throw new Violation('sequence', `${step.label} got CAS ${cas} after ${casMax} was given out`);
    }
    casMax = cas;
    if (seqno === undefined || vbucket === undefined) continue;
    const high = highSeqnos[vbucket] ?? 0;
    if (seqno <= high) {
      const message = `${step.label} got seqno ${seqno} in vBucket ${vbucket}, which had reached ${high}`;
      throw new Violation('sequence', message);
    }
    highSeqnos[vbucket] = seqno;
  }
}
