/** Crashes a copy of a machine, recovers the store on it, and puts the result through every check. */
import type { Bucket } from '../../../engine/api/bucket.js';
import type { OpenOptions } from '../../../engine/api/open.js';
import { CorruptionError, StorageError } from '../../../format/storage-errors.js';
import { WITNESS_NAME } from '../../../wal/folder/store-files.js';
import { checkListings, probe, readUndamaged } from '../bucket-checks.js';
import { checkFiles } from '../file-checks.js';
import { describeFault, injectFault, randomFault } from '../machine/faults.js';
import { filesOf, type Image, without } from '../machine/image.js';
import { Machine, STORE_FOLDER, type Tampering } from '../machine/machine.js';
import { cutPower } from '../machine/power-cut.js';
import { loseRuns, lostRunTest } from '../machine/rot.js';
import { checkUnchanged, type Contents, readContents } from '../model/contents.js';
import type { Crash, CrashKind } from '../model/prefix.js';
import type { Random } from '../random.js';
import { countCrash, type CrashReport } from '../report.js';
import { during } from '../violation.js';
import { type CrashPoint, describePoint, recordCrashPoints } from './crash-point.js';
import { checkRot } from './rot-check.js';
import { checkListedDataIsSynced, checkRemovals } from './synced-files.js';

const CRASHES_IN_A_ROW_MAX: number = 4;
const CRASH_AGAIN_SHARE: number = 0.25;
const DISK_ERROR_SHARE: number = 0.15;
const LOST_INDEXES_SHARE: number = 0.2;
const DERIVED_FILE: RegExp = /\.idx$/;
const LOST_RUNS_SHARE: number = 0.1;
const ROT_SHARE: number = 0.15;
/** About as many calls as a recovery makes. */
const RECOVERY_CALLS: number = 45;

/** What all the crashes of one workload have in common. */
export interface Trial {
  options: OpenOptions;
  report: CrashReport;
  tampering?: Tampering;
  hasDiskErrors: boolean;
  /** Whether `judge` may write to the bucket, as a service's own recovery does. */
  judgeWrites: boolean;
  /** Throws if the contents are wrong. Returns the highest CAS that was ever given out, if known. */
  judge(bucket: Bucket, contents: Contents, crash: Crash, machine: Machine): Promise<bigint>;
}

export interface Recovered {
  /** The disk as the crash left it, and the time at which it was next used. */
  image: Image;
  nowMs: number;
  contents: Contents;
  casMax: bigint;
  /** How far the workload had got. */
  at: number;
}

/** `before` lists what the crashes that this one follows without a break could take away. */
export async function crashAndRecover(
  trial: Trial,
  point: CrashPoint,
  kind: CrashKind,
  random: Random,
  before: readonly CrashKind[] = [],
): Promise<Recovered> {
  const name = kind === 'kill' ? 'a kill' : 'a power cut';
  const losesIndexes = random.chance(LOST_INDEXES_SHARE);
  // A lost run is reported as damage, which a caller's own check would not expect.
  const losesRuns = !trial.judgeWrites && random.chance(LOST_RUNS_SHARE);
  const loss = `${losesIndexes ? ', with every index then removed' : ''}${losesRuns ? ', with every run then overwritten' : ''}`;
  return during(`${name} ${describePoint(point)}${loss}`, async () => {
    const left = kind === 'kill' ? point.image : cutPower(point.image, random);
    const indexed = losesIndexes ? without(left, DERIVED_FILE) : left;
    const image = losesRuns ? loseRuns(indexed) : indexed;
    const kinds = [...before, point.hasLossyCache ? 'power' : kind];
    const crash: Crash = { kind: kinds.includes('power') ? 'power' : 'kill', at: point.at };
    // A clock may be set back while a machine is down.
    const nowMs = point.nowMs + random.integer(-2000, 5000);
    const { points, ...recovered } = await recover(trial, image, nowMs, crash, random);
    countCrash(trial.report, kind);
    if (before.length > 0) trial.report.crashesInRecovery++;

    if (kinds.length < CRASHES_IN_A_ROW_MAX && random.chance(CRASH_AGAIN_SHARE)) {
      const again = random.pick<CrashKind>(['kill', 'power', 'power']);
      await crashAndRecover(trial, random.pick(points), again, random, kinds);
    }
    return { image, nowMs, at: point.at, ...recovered };
  });
}

async function recover(
  trial: Trial,
  image: Image,
  nowMs: number,
  crash: Crash,
  random: Random,
): Promise<{ contents: Contents; casMax: bigint; points: CrashPoint[] }> {
  const { storage } = trial.report;
  const machine = new Machine(image, nowMs, random.fork(), trial.tampering, storage);
  if (hasWitness(image)) storage.witnesses++;
  const stopRecording = recordCrashPoints(machine, () => crash.at);
  const { settled, killed, ...result } = await machine.run(async () => {
    if (trial.hasDiskErrors && random.chance(DISK_ERROR_SHARE))
      await openBadly(trial, machine, random);
    const bucket = await machine.open(trial.options);
    const opened = machine.image();
    const contents = await readUndamaged(bucket);
    if ((await checkListings(bucket, contents, () => machine.clock.now())) > 0) storage.indexed++;
    const casMax = await trial.judge(bucket, contents, crash, machine);
    const points = stopRecording();
    const probed = await probe(
      bucket,
      trial.judgeWrites ? await readContents(bucket) : contents,
      casMax,
    );
    // What recovery found must be safe as soon as it has ended, and so must the first write after.
    const killed = { image: machine.image(), contents: probed };
    const settled = trial.judgeWrites || random.chance(0.5) ? { image: opened, contents } : killed;
    const { error } = bucket.stats().health;
    if (error instanceof CorruptionError && !lostRunTest(image)(error)) throw error;

    await bucket.close();
    await machine.checkAtRest();
    await checkFiles(machine.disk, STORE_FOLDER, storage);
    return { contents, casMax, points, settled, killed };
  });
  checkRemovals(result.points);
  checkListedDataIsSynced(machine.image());

  const later = machine.clock.now();
  await during('a power cut once it had recovered', async () => {
    const next = new Machine(
      cutPower(settled.image, random),
      later,
      random.fork(),
      trial.tampering,
    );
    await next.run(async () => {
      const bucket = await next.open(trial.options);
      checkUnchanged(settled.contents, await readUndamaged(bucket), next.clock.now());
    });
  });
  countCrash(trial.report, 'power');
  trial.report.crashesAfterRecovery++;
  if (!trial.judgeWrites && random.chance(ROT_SHARE)) {
    const store = random.chance(0.5)
      ? killed
      : { ...killed, image: cutPower(machine.image(), random) };
    await checkRot(trial, store, later, random);
  }
  return result;
}

function hasWitness({ nodes }: Image): boolean {
  return filesOf(nodes).some(
    ({ path, file }) => path.endsWith(WITNESS_NAME) && file.cached.length > 0,
  );
}

/** An attempt at recovery on a failing disk. It may fail, but only cleanly. */
async function openBadly(trial: Trial, machine: Machine, random: Random): Promise<void> {
  const { disk } = machine;
  const fault = randomFault(random, RECOVERY_CALLS);
  await during(`a recovery that met ${describeFault(fault)}`, async () => {
    injectFault(disk, fault);
    try {
      await (await machine.open(trial.options)).close();
    } catch (error) {
      if (!(error instanceof StorageError)) throw error;
    }
    disk.heal();
    trial.report.diskErrors += disk.failures.length;
    await machine.checkAtRest();
  });
}
