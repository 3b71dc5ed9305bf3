/** Runs every engine through every suite. Rounds interleave, since a machine's speed drifts. */
import { askChild, inScratchFolder } from '../measure/child.js';
import { median } from '../measure/figures.js';
import { journalled } from '../measure/journal.js';
import type { EngineName } from './engines.js';
import { type Suite, suites } from './suites.js';
import type { Measurement, Trial, TrialResult } from './trial.js';

export const TRIAL_SCRIPT: URL = new URL('./trial.js', import.meta.url);

export interface Plan {
  engines: EngineName[];
  /** Names. A suite's load runs whenever any of its workloads does. */
  workloads: string[];
  scale: number;
  seconds: number;
  rounds: number;
  dir: string;
  journal?: string;
}

export class Comparison {
  readonly plan: Plan;
  readonly #trials: { suite: Suite; engine: EngineName; result: TrialResult }[] = [];

  constructor(plan: Plan) {
    this.plan = plan;
  }

  add(suite: Suite, engine: EngineName, result: TrialResult): void {
    this.#trials.push({ suite, engine, result });
  }

  trialsOf(suite: Suite, engine: EngineName): TrialResult[] {
    return this.#trials
      .filter((trial) => trial.suite === suite && trial.engine === engine)
      .map(({ result }) => result);
  }

  /** One for each round. */
  measurementsOf(workload: string, engine: EngineName): Measurement[] {
    return this.#trials.flatMap((trial) =>
      trial.engine === engine ? (trial.result.workloads[workload] ?? []) : [],
    );
  }

  /** NaN if it was not run. */
  medianOf(workload: string, engine: EngineName, pick: (each: Measurement) => number): number {
    return median(this.measurementsOf(workload, engine).map(pick));
  }

  rateOf(workload: string, engine: EngineName): number {
    return this.medianOf(workload, engine, ({ perSecond }) => perSecond);
  }
}

export function compare(plan: Plan): Comparison {
  const { engines, scale, seconds, rounds, dir, journal } = plan;
  const comparison = new Comparison(plan);
  for (let round = 0; round < rounds; round++) {
    for (const suite of suites) {
      const names = suite.workloads.map(({ name }) => name);
      if (!names.some((name) => plan.workloads.includes(name))) continue;
      const workloads = names.filter((name, index) => index === 0 || plan.workloads.includes(name));
      // No engine always follows the same one's writes.
      for (const engine of round % 2 === 0 ? engines : engines.toReversed()) {
        console.error(`round ${round + 1} of ${rounds}: ${suite.title}, ${engine}`);
        const setting = { engine, workloads, scale, seconds };
        const result = journalled(journal, { round, dir, ...setting }, () =>
          inScratchFolder(dir, (folder) =>
            askChild<TrialResult>(TRIAL_SCRIPT, { ...setting, folder } satisfies Trial),
          ),
        );
        comparison.add(suite, engine, result);
      }
    }
  }
  return comparison;
}
