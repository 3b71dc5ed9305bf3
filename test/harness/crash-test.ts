import { randomInt } from 'node:crypto';
import { checkInteger, checkSignal, invalid } from '../../engine/api/arguments.js';
import { type OptionsCheck, optionsCheck } from '../../engine/api/option-names.js';
import { CouchbaseError } from '../../format/errors.js';
import { runForReal } from './real/real-run.js';
import { runReplicas } from './replicas/replicas-run.js';
import { type CrashReport, emptyReport } from './report.js';
import { runBuiltIn } from './simulated/built-in-run.js';
import { runScenario, type Scenario } from './simulated/scenario-run.js';
import { runSweep } from './simulated/sweep-run.js';
import { type Invariant, Violation } from './violation.js';
import type { ErrorCode } from '../../format/error-codes.js';

export type CrashMode = 'simulated' | 'replicas' | 'kill' | 'power';

/** @internal */
export const MODES: readonly CrashMode[] = ['simulated', 'replicas', 'kill', 'power'];
/** @internal */
export const DEFAULT_RUNS: number = 10;
const SWEEP_SEED_STEP: number = 100;
const COUNT_MAX: number = 2 ** 48;

export interface CrashTestOptions<Note = unknown> extends Partial<Scenario<Note>> {
  /** Default `simulated`, the only mode for your own `workload` and `check`. */
  mode?: CrashMode;
  /** The first run's seed. Random by default. */
  seed?: number;
  /** Default 10. */
  runs?: number;
  /** Adds runs until there have been this many crashes. */
  minCrashes?: number;
  /** Called before the first run and after each. */
  onProgress?: (report: CrashReport) => void;
  /** Ends the test once the current run is over, with the signal's reason. */
  signal?: AbortSignal;
}

const OPTION_NAMES: Record<keyof CrashTestOptions, true> = {
  mode: true,
  seed: true,
  runs: true,
  minCrashes: true,
  onProgress: true,
  signal: true,
  workload: true,
  check: true,
  openOptions: true,
  maxPoints: true,
};
const checkNames: OptionsCheck = optionsCheck('crashTest', OPTION_NAMES);

/** A recovery broke an invariant, or failed the caller's check. */
export class CrashTestError extends CouchbaseError {
  override readonly code: ErrorCode = 'CRASH_TEST';
  /** The seed of the run that failed. */
  readonly seed: number;
  /** `check` if the caller's workload or check threw. Its error is the `cause`. */
  readonly invariant: Invariant | 'check';

  /** @internal */
  constructor(seed: number, violation: Violation, replay: string) {
    const { invariant, message, circumstances, cause } = violation;
    const steps = circumstances.map((circumstance) => `  ${circumstance}`);
    const lines = [`seed ${seed} failed (${invariant}): ${message}`, ...steps, `Replay: ${replay}`];
    super(lines.join('\n'), cause === undefined ? undefined : { cause });
    this.seed = seed;
    this.invariant = invariant;
  }
}

/** @internal */
export function replayCommand(mode: CrashMode, seed: number): string {
  return `settledb crashtest --mode ${mode} --seed ${seed} --runs 1`;
}

/** Crashes stores and checks each recovery. Rejects with a CrashTestError at the first bad one. */
export async function crashTest<Note = unknown>(
  options?: CrashTestOptions<Note>,
): Promise<CrashReport> {
  const given = checkNames(options);
  const { mode = 'simulated', onProgress } = given;
  const signal = checkSignal(given.signal);
  const run = chooseRun(mode, given);
  if (onProgress !== undefined && typeof onProgress !== 'function')
    throw invalid('onProgress', 'a function', onProgress);
  const runs = checkInteger('runs', given.runs ?? DEFAULT_RUNS, 1, COUNT_MAX);
  const minCrashes = checkInteger('minCrashes', given.minCrashes ?? 0, 0, COUNT_MAX);
  const report = emptyReport(checkInteger('seed', given.seed ?? randomInt(1e9), 0, COUNT_MAX));

  onProgress?.(structuredClone(report));
  while (report.runs < runs || report.crashes < minCrashes) {
    signal?.throwIfAborted();
    const seed = report.seed + report.runs;
    try {
      await run(seed, report);
    } catch (error) {
      // Ctrl-C reaches the child processes too, and their end is then no finding.
      signal?.throwIfAborted();
      if (!(error instanceof Violation)) throw error;
      const own = `the same call of crashTest with { seed: ${seed}, runs: 1 }`;
      throw new CrashTestError(seed, error, given.workload ? own : replayCommand(mode, seed));
    }
    report.runs++;
    onProgress?.(structuredClone(report));
  }
  return report;
}

function runSimulated(seed: number, report: CrashReport): Promise<unknown> {
  return (seed % SWEEP_SEED_STEP === 0 ? runSweep : runBuiltIn)(seed, report);
}

function chooseRun<Note>(
  mode: CrashMode,
  given: CrashTestOptions<Note>,
): (seed: number, report: CrashReport) => Promise<unknown> {
  if (!MODES.includes(mode)) throw invalid('mode', `one of ${MODES.join(', ')}`, mode);

  const { workload, check, openOptions, maxPoints } = given;
  if ((workload ?? check ?? openOptions ?? maxPoints) === undefined) {
    if (mode === 'replicas') return runReplicas;
    return mode === 'simulated' ? runSimulated : (seed, report) => runForReal(seed, report, mode);
  }
  if (typeof workload !== 'function') throw invalid('workload', 'a function', workload);
  if (typeof check !== 'function') throw invalid('check', 'a function', check);
  if (mode !== 'simulated') throw invalid('mode', 'simulated for your own workload', mode);
  if (maxPoints !== undefined) checkInteger('maxPoints', maxPoints, 1, COUNT_MAX);
  return (seed, report) => runScenario(seed, report, { workload, check, openOptions, maxPoints });
}
