/** One engine's run through workloads of one suite. */
import { answerParent } from '../measure/child.js';
import {
  backgroundSeconds,
  bytesOnDisk,
  deviceBytesWritten,
  peakMemoryBytes,
  readIntoPageCache,
} from '../measure/footprint.js';
import { millisecondsOf, time, type Timing } from '../measure/timing.js';
import { type EngineName, engines } from './engines.js';
import { suites } from './suites.js';
import { checkedGet, type Subject, type Workload } from './workloads.js';

export interface Trial {
  engine: EngineName;
  folder: string;
  /** Unless the first is the suite's load, the folder must be filled already. */
  workloads: string[];
  /** The share of the suite's documents to use. */
  scale: number;
  seconds: number;
  /** A profiler keeps the process busy, so the end of background work cannot be seen. */
  isProfiled?: true;
}

/** The costs of writing are NaN for a workload that only reads. */
export interface Measurement extends Timing {
  /** Work that went on after the last write was persisted. */
  backgroundSeconds: number;
  deviceBytes: number;
  diskBytes: number;
}

export interface TrialResult {
  workloads: Record<string, Measurement>;
  peakMemoryBytes: number;
  /** From the call that opens the store to the end of the first get. */
  reopenMs: number;
}

const QUIET_MS: number = 300;

async function measure(workload: Workload, subject: Subject, trial: Trial): Promise<Measurement> {
  const { engine } = subject;
  const { folder, isProfiled } = trial;
  readIntoPageCache(folder);
  const load = await workload.prepare(subject);
  if (!workload.writes) {
    return { ...(await time(load)), backgroundSeconds: NaN, deviceBytes: NaN, diskBytes: NaN };
  }
  const deviceBytesBefore = deviceBytesWritten(folder);
  const measurement = {
    ...(await time({ ...load, finish: () => engine.persisted() })),
    backgroundSeconds: isProfiled ? NaN : await backgroundSeconds(engine.quietMs ?? QUIET_MS),
    deviceBytes: deviceBytesWritten(folder) - deviceBytesBefore,
    diskBytes: bytesOnDisk(folder),
  };
  await load.check?.(measurement.calls);
  return measurement;
}

await answerParent(async (trial: Trial): Promise<TrialResult> => {
  const { folder, seconds } = trial;
  const isChosen = ({ name }: Workload): boolean => trial.workloads.includes(name);
  const suite = suites.find(({ workloads }) => workloads.some(isChosen))!;
  const dataset = suite.dataset();
  const openEngine = engines[trial.engine];
  const documents = Math.ceil(trial.scale * suite.documents);
  const subject: Subject = {
    engine: await openEngine(folder, dataset.encoding),
    dataset,
    documents,
    seconds,
  };

  const workloads: Record<string, Measurement> = {};
  for (const workload of suite.workloads.filter(isChosen)) {
    workloads[workload.name] = await measure(workload, subject, trial);
  }
  const result = { workloads, peakMemoryBytes: peakMemoryBytes() };
  await subject.engine.close();
  const reopenMs = await millisecondsOf(async () => {
    subject.engine = await openEngine(folder, dataset.encoding);
    await checkedGet(subject, documents - 1);
  });
  await subject.engine.close();
  return { ...result, reopenMs };
});
