/** Decides when the log moves on to a new generation, and when old ones go into the segments. */
import { invariant } from '../../../format/invariant.js';
import type { Checkpoint, Checkpointed } from '../../../wal/checkpoint.js';
import { runFile, valueFile } from '../../../wal/folder/store-files.js';
import type { ValueFiles } from '../../../wal/values/value-files.js';
import type { KeyOrder } from '../order/key-order.js';
import type { OrderKeeper } from './order-keeper.js';
import { fileBytes, lengthOf, type SpaceAccounts } from '../../../compaction/space.js';
import { CorruptionError, StorageError } from '../../../format/storage-errors.js';
import type { Generation, LogFiles } from '../../../wal/log-files.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import type { Cancellation } from '../../../wal/tasks/cancellation.js';
import { checkpoints, publish } from '../../../wal/tasks/diagnostics.js';
import { Failpoint, reach } from '../../../wal/tasks/failpoints.js';
import { errorAt } from '../../../wal/scrub/findings.js';
import type { Health } from '../../../wal/tasks/health.js';
import { RetryLoop } from '../../../wal/tasks/retry-loop.js';
import type { Runtime } from '../../runtime/runtime.js';
import { amendSegments } from '../keys/segments.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import { type Mending, SecondTry } from '../keys/mending.js';
import type { VBucket } from '../keys/vbucket.js';
import type { Role } from '../role.js';
import type { DiskReserve } from '../write/disk-reserve.js';
import type { LogRoom, WritePath } from '../write/write-path.js';
import type { SegmentLock } from './segment-lock.js';
import { queueMicrotask } from '../../../wal/io/clock.js';

const GENERATIONS_IN_FULL_LOG: number = 4;
/** Each crash seals a generation, however short. */
const SEALED_GENERATIONS_MAX: number = 16;
/** A checkpoint holds its generations in memory. */
const GENERATIONS_IN_CHECKPOINT: number = 2;
/** Memory and the time to recover go by the number of records, so each counts for at least this much of the log. */
const RECORD_COST_BYTES: number = 256;
/** A longer log is checkpointed at close, since replaying it would be most of the next open. */
const CLOSED_LOG_BYTES_MAX: number = 2 * 1024 * 1024;

interface CheckpointerDeps {
  runtime: Runtime;
  health: Health;
  role: Role;
  versions: Versions;
  logFiles: LogFiles;
  vbuckets: readonly VBucket[];
  space: SpaceAccounts;
  loader: LookupLoader;
  reserve: DiskReserve;
  path: WritePath;
  values: ValueFiles;
  order: KeyOrder;
  orderKeeper: OrderKeeper;
  segmentLock: SegmentLock;
  mending: Mending;
  /** False while compaction is behind. The compactor then calls `review` as it catches up. */
  mayCheckpoint(): boolean;
  onCheckpointed(): void;
}

export function generationBytesOf(logBytesMax: number): number {
  return Math.floor(logBytesMax / GENERATIONS_IN_FULL_LOG);
}

export class Checkpointer implements LogRoom {
  /** Generations are shorter when the disk is nearly full. */
  readonly generationBytesMax: number;
  checkpoints: number = 0;
  /** To segments, indexes, runs and value files. */
  writtenBytes: number = 0;
  readonly #deps: CheckpointerDeps;
  readonly #rotation: RetryLoop;
  readonly #copying: RetryLoop;
  readonly #staleIndexes: Set<VBucket> = new Set();
  #isLogFull: boolean = false;
  /** A writer waits for room. Work that has failed must not pause then, on a timer that lets the process end. */
  #isRoomAwaited: boolean = false;
  /** Created and listed in the manifest, but not yet written to. */
  #nextGeneration: Generation | undefined;
  /** A caller waits for the log to be checkpointed this far. */
  #demandedCommit: number = 0;
  /** The compactor wants the log checkpointed this far, as soon as `mayCheckpoint` allows. */
  #requestedCommit: number = 0;
  /** The last checkpoint found much of the log to be garbage, or to make garbage. */
  #isOverwriting: boolean = false;
  /** A checkpoint has left work for the order keeper, if only the one at the last close. */
  #isOrderDue: boolean;
  #isClosing: boolean = false;

  constructor(deps: CheckpointerDeps, generationBytesMax: number) {
    const { runtime, health, path, segmentLock } = deps;
    this.#deps = deps;
    this.generationBytesMax = generationBytesMax;
    this.#isOrderDue = deps.orderKeeper.isWorkDue;
    const setting = { clock: runtime.clock, descriptors: runtime.descriptors, health };
    const onEnd = (error: Error | undefined): void => {
      if (error !== undefined) this.#isRoomAwaited = false;
      this.review();
      path.afterWait(this.#isLogFull ? error : undefined);
    };
    this.#rotation = new RetryLoop(setting, () => this.#rotate(), onEnd);
    this.#copying = new RetryLoop(setting, () => segmentLock.run(() => this.#copy()), onEnd);
  }

  get hasRequest(): boolean {
    return this.#requestedCommit > this.#checkpointedCommit;
  }

  hasRoom(): boolean {
    if (!this.#isLogFull) return true;
    this.#isRoomAwaited = true;
    this.review();
    return false;
  }

  /** Starts whatever is due. Call it only once the log writer runs. */
  review(): void {
    const { role, logFiles, path } = this.#deps;
    if (role.isReadOnly) return;
    const active = logFiles.generations.length - 1;
    const wasFull = this.#isLogFull;
    // A checkpoint of overwrites adds a generation of garbage to the segments, out of the same cap.
    const generations = GENERATIONS_IN_FULL_LOG - (this.#isOverwriting ? 1 : 0);
    this.#isLogFull =
      this.#sizeOf(0, active) >= generations * this.#generationBytes ||
      this.#sizeOf(active, active) >= 1.5 * this.#generationBytes;
    const isAwaited = (this.#isRoomAwaited &&= this.#isLogFull);
    // More room on the disk can end the writers' wait with no checkpoint having run.
    if (wasFull && !this.#isLogFull) queueMicrotask(() => path.afterWait(undefined));
    if (this.#isRotationDue()) this.#rotation.start(isAwaited);
    if (this.#isCheckpointDue() || this.#staleIndexes.size > 0 || this.#isOrderDue)
      this.#copying.start(isAwaited);
  }

  /** Has everything written so far go into the segments before long. */
  request(): void {
    this.#requestedCommit = this.#deps.logFiles.active.lastCommit;
    this.review();
  }

  /** Moves everything written so far into the segments. */
  async checkpointAll(cancellation?: Cancellation): Promise<void> {
    await this.#deps.path.begin();
    const commit = this.#deps.logFiles.active.lastCommit;
    this.#demandedCommit = Math.max(this.#demandedCommit, commit);
    while (this.#isRotationDue() && !this.#rotation.isStopped) await this.#rotation.finish();
    while (this.#checkpointedCommit < commit && !this.#copying.isStopped) {
      cancellation?.check();
      await this.#copying.finish();
    }
  }

  /** Has the vBucket's seqno index written again, in the background. */
  rebuildIndex(vbucket: VBucket): void {
    const { role, path } = this.#deps;
    if (role.isReadOnly) return;
    this.#staleIndexes.add(vbucket);
    if (path.hasBegun) this.review();
    else path.beginInBackground();
  }

  /** A store on a disk that has no room for it closes with its log as it is. */
  async stop(keepsLog: boolean = false): Promise<void> {
    const { role, path, health, logFiles } = this.#deps;
    if (role.isReadOnly) return;
    this.#isClosing = true;
    const isLong =
      !keepsLog &&
      path.hasBegun &&
      this.#sizeOf(0, logFiles.generations.length - 1) > CLOSED_LOG_BYTES_MAX;
    if (isLong && health.failure === undefined && health.report().state !== 'disk-full')
      await this.checkpointAll().catch(() => undefined);
    await Promise.all([this.#rotation.stop(), this.#copying.stop()]);
  }

  get #generationBytes(): number {
    return Math.min(this.generationBytesMax, this.#deps.reserve.generationBytes);
  }

  get #checkpointedCommit(): number {
    return this.#deps.versions.current.checkpointedCommit;
  }

  /** What the generations from index `first` to index `last` count for. */
  #sizeOf(first: number, last: number): number {
    const { generations } = this.#deps.logFiles;
    let bytes = 0;
    for (let index = first; index <= last; index++) bytes += generations[index]!.length;
    const before = first === 0 ? this.#checkpointedCommit : generations[first - 1]!.lastCommit;
    return Math.max(bytes, RECORD_COST_BYTES * (generations[last]!.lastCommit - before));
  }

  #isRotationDue(): boolean {
    const { generations } = this.#deps.logFiles;
    if (this.#sizeOf(generations.length - 1, generations.length - 1) >= this.#generationBytes)
      return true;
    const sealedCommit = generations.at(-2)?.lastCommit ?? this.#checkpointedCommit;
    return Math.max(this.#demandedCommit, this.#requestedCommit) > sealedCommit;
  }

  #isCheckpointDue(): boolean {
    const { logFiles, mayCheckpoint } = this.#deps;
    const sealedCount = logFiles.generations.length - 1;
    if (sealedCount === 0) return false;
    if (this.#demandedCommit > this.#checkpointedCommit) return true;
    const isWanted =
      this.hasRequest ||
      sealedCount > SEALED_GENERATIONS_MAX ||
      this.#sizeOf(0, sealedCount - 1) >= this.#generationBytes;
    return isWanted && mayCheckpoint();
  }

  /** Writes go on in the old generation until the new one is listed in the saved manifest. */
  async #rotate(): Promise<void> {
    const { logFiles, versions, path } = this.#deps;
    if (this.#nextGeneration === undefined) {
      const generation = versions.current.nextGeneration;
      const next = logFiles.describe(generation, 0, 0);
      await logFiles.create(next, []);
      const logs = [...versions.current.logs, { generation, length: 0 }];
      versions.stage({ logs, nextGeneration: generation + 1 });
      this.#nextGeneration = next;
    }
    await versions.apply();
    await path.log.switchTo(this.#nextGeneration);
    this.#nextGeneration = undefined;
    this.#deps.order.seal();
  }

  async #copy(): Promise<void> {
    await this.#rebuildIndexes();
    const { orderKeeper } = this.#deps;
    const isDue = !this.#copying.isStopped && this.#isCheckpointDue();
    // They take turns, so that neither holds up the other for ever, nor keeps it back by failing.
    const mergesNow = this.#isOrderDue && !this.#isClosing && orderKeeper.isWorkDue;
    this.#isOrderDue = false;
    if (mergesNow) await orderKeeper.work();
    else if (isDue) await this.#checkpoint();
    // So work on the order that has failed is tried again only after the next checkpoint.
    if (mergesNow !== isDue) this.#isOrderDue = !this.#isClosing && orderKeeper.isWorkDue;
  }

  async #rebuildIndexes(): Promise<void> {
    const { runtime, versions, health } = this.#deps;
    for (const vbucket of this.#staleIndexes) {
      try {
        const request = { place: versions.place, vbucket: vbucket.id, segment: vbucket.segment };
        const indexLength = await runtime.runJob('rebuildIndex', request);
        amendSegments(versions, [vbucket], () => ({ indexLength }));
      } catch (error) {
        if (!(error instanceof CorruptionError)) throw error;
        health.notify(error);
      }
      this.#staleIndexes.delete(vbucket);
      if (this.#copying.isStopped) return;
    }
  }

  async #checkpoint(): Promise<void> {
    const { runtime, health, versions, logFiles, vbuckets, loader, path, order, values } =
      this.#deps;
    const { place, current: before } = versions;
    const startedAt = runtime.clock.monotonic();
    const sealed = this.#oldestSealed();
    const { lastCommit, end } = sealed.at(-1)!;
    const logs = sealed.map(({ file, length }) => ({ generation: file.fileId, length }));
    await path.flusher.flush();

    await reach(Failpoint.CheckpointWrite);
    const firstCommit = before.checkpointedCommit + 1;
    const done = await this.#writeMended({ place, logs, firstCommit, durableCommit: lastCommit });
    const { segments, tallies, damage, damagedVbuckets } = done;
    for (const each of damage) health.notify(errorAt(each));
    const misplaced = vbuckets.filter(
      (vbucket) => !vbucket.fitsCheckpoint(segments[vbucket.id]!, end),
    );
    invariant(
      misplaced.every(({ id }) => damagedVbuckets.includes(id)),
      'a checkpoint puts each record at the offset that the key lookup has for it',
    );
    // Each vBucket's records point at these as soon as it has its new segment, before any version lists them.
    values.expect(done.valueFiles);

    // A key lookup that is loading must not see records move from the log to the segment.
    await loader.turns.run(async () => {
      for (const vbucket of vbuckets) {
        if (misplaced.includes(vbucket)) vbucket.lookup = undefined;
        vbucket.checkpointed(segments[vbucket.id]!, end);
        const pause = runtime.pacer.pause();
        if (pause !== undefined) await pause;
      }
    });
    const liveLogs = versions.current.logs.slice(sealed.length);
    const needsOrder = before.needsOrder || damagedVbuckets.length > 0;
    const newRuns = done.run === undefined ? [] : [done.run];
    const runs = needsOrder ? [] : [...before.runs, ...newRuns];
    const valueFiles = [...before.valueFiles, ...done.valueFiles];
    versions.stage({
      logs: liveLogs,
      segments,
      tallies,
      runs,
      needsOrder,
      valueFiles,
      checkpointedCommit: lastCommit,
    });
    values.expect([]);
    order.follow();
    if (done.hasLostEntries) order.loseEntries();
    for (const generation of logFiles.generations.splice(0, sealed.length))
      generation.reader.close();

    const writtenBytes =
      fileBytes(segments) -
      fileBytes(before.segments) +
      lengthOf(newRuns) +
      lengthOf(done.valueFiles.filter(({ id }) => id !== 0));
    this.writtenBytes += writtenBytes;
    this.checkpoints++;
    this.#deps.onCheckpointed();
    publish(checkpoints, {
      folder: place.folder,
      durationMs: runtime.clock.monotonic() - startedAt,
      records: lastCommit - firstCommit + 1,
      writtenBytes,
    });
  }

  /** A record whose head goes to its segment damaged is listed by no index, and cannot be mended there. */
  async #writeMended(chain: Checkpoint['chain']): Promise<Checkpointed> {
    const { mending, versions, health } = this.#deps;
    let done = await this.#writeWholeFrames(chain);
    if (done.damagedVbuckets.length === 0 || versions.current.membership.copies === 1) return done;
    const damage = done.damage.map((each) => health.noteIfDamage(errorAt(each)));
    for (const each of damage) if (mending.hasDonors) await mending.mend(each);
    this.#abandon(done);
    // Its files are new ones, or lie past the listed lengths, so it is as if it had been interrupted.
    done = await this.#writeWholeFrames(chain);
    const isAwaited = this.#isLogFull || this.#demandedCommit > this.#checkpointedCommit;
    if (done.damagedVbuckets.length === 0 || (isAwaited && !this.#isClosing)) return done;
    this.#abandon(done);
    throw new StorageError('a checkpoint waits for another copy to mend a record of the log');
  }

  async #writeWholeFrames(chain: Checkpoint['chain']): Promise<Checkpointed> {
    const secondTry = new SecondTry(this.#deps.mending);
    for (;;) {
      try {
        return await this.#write(chain);
      } catch (error) {
        await secondTry.after(error);
      }
    }
  }

  #abandon({ run, valueFiles }: Checkpointed): void {
    const { versions } = this.#deps;
    if (run !== undefined) versions.abandonUnlessListed(runFile(versions.place, run.id));
    for (const file of valueFiles) versions.abandonUnlessListed(valueFile(versions.place, file));
  }

  async #write(chain: Checkpoint['chain']): Promise<Checkpointed> {
    const { runtime, versions } = this.#deps;
    const { place } = versions;
    const runId = await versions.newFileId();
    const valueFileIds: number[] = [];
    while (valueFileIds.length < chain.logs.length) valueFileIds.push(await versions.newFileId());
    const { segments, tallies, runs, needsOrder } = versions.current;
    const run = needsOrder ? undefined : { id: runId, keepsRemovals: runs.length > 0 };
    try {
      const done = await runtime.runJob('writeCheckpoint', {
        chain,
        segments,
        tallies,
        run,
        valueFileIds,
      });
      if (done.run === undefined) versions.abandonUnlessListed(runFile(place, runId));
      return done;
    } catch (error) {
      versions.abandonUnlessListed(runFile(place, runId));
      for (const id of valueFileIds)
        versions.abandonUnlessListed(valueFile(place, { generation: 0, id }));
      throw error;
    }
  }

  #oldestSealed(): Generation[] {
    const { space, logFiles } = this.#deps;
    // Two generations at once halve the syncs, but overwrites would swell the segments by as much.
    this.#isOverwriting = space.measure().logGarbage > this.#generationBytes / 2;
    let room =
      ((this.#isOverwriting ? 1 : GENERATIONS_IN_CHECKPOINT) - 0.5) * this.#generationBytes;
    return logFiles.generations.slice(0, -1).filter((_, index) => {
      const fits = room > 0;
      room -= this.#sizeOf(index, index);
      return fits;
    });
  }
}
