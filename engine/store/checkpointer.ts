/** Decides when the log moves on to a new generation, and when old ones go into the segments. */
import { CorruptionError } from '../../format/storage-errors.js';
import type { Flusher } from '../../wal/flusher.js';
import type { Generation } from '../../wal/log-files.js';
import type { SerialQueue } from '../../wal/serial-queue.js';
import { Chore } from './chore.js';
import { checkpoints, publish } from './diagnostics.js';
import type { DiskReserve } from './disk-reserve.js';
import type { Errand } from './errand.js';
import type { Maintenance } from './maintenance.js';
import { fileBytes, measureSpace } from './space.js';
import type { StoreState } from './store-state.js';
import type { VBucket } from './vbucket.js';

const GENERATIONS_IN_FULL_LOG: number = 4;
/** Each crash seals a generation, however short. */
const SEALED_GENERATIONS_MAX: number = 16;
/** A checkpoint holds its generations in memory. */
const GENERATIONS_IN_CHECKPOINT: number = 2;

/** Lets compaction go first when it is behind. The log then fills, and that slows the writers. */
export interface CheckpointGovernor {
  /** After saying no, it has the checkpointer review when that may have changed. */
  mayCheckpoint(): boolean;
  checkpointed(): void;
}

export interface CheckpointerParts {
  flusher: Flusher;
  maintenance: Maintenance;
  reserve: DiskReserve;
  governor: CheckpointGovernor;
  /** Key tables load in these turns, and must not see records move. */
  loadTurns: SerialQueue;
  switchLog(next: Generation): Promise<void>;
  /** A chore has ended, so waiting writers may have room, or may have to be told why not. */
  onChoreEnd(error: Error | undefined): void;
}

export class Checkpointer {
  /** Generations are shorter when the disk is nearly full. */
  readonly generationBytesMax: number;
  /** Writers must wait. */
  isLogFull: boolean = false;
  checkpoints: number = 0;
  readonly #state: StoreState;
  readonly #parts: CheckpointerParts;
  readonly #rotation: Chore;
  readonly #copying: Chore;
  readonly #staleIndexes: Set<VBucket> = new Set();
  /** Created and listed in the manifest, but not yet written to. */
  #nextGeneration: Generation | undefined;
  /** A caller waits for the log to be checkpointed this far. */
  #demandedCommit: number = 0;
  /** Wanted too, when the governor allows. */
  #requestedCommit: number = 0;
  /** The last checkpoint found much of the log to be garbage, or to make garbage. */
  #isOverwriting: boolean = false;

  constructor(state: StoreState, logBytesMax: number, parts: CheckpointerParts) {
    this.#state = state;
    this.#parts = parts;
    this.generationBytesMax = Math.floor(logBytesMax / GENERATIONS_IN_FULL_LOG);
    const onEnd = (error: Error | undefined): void => {
      this.review();
      parts.onChoreEnd(error);
    };
    this.#rotation = new Chore(state, () => this.#rotate(), onEnd);
    this.#copying = new Chore(state, () => parts.maintenance.turn(() => this.#maintain()), onEnd);
  }

  /** Starts whatever is due. Call it only once the log writer runs. */
  review(isAwaited: boolean = false): void {
    const { logFiles } = this.#state;
    const wasFull = this.isLogFull;
    // A checkpoint of overwrites adds a generation of garbage to the segments, out of the same cap.
    const generations = GENERATIONS_IN_FULL_LOG - (this.#isOverwriting ? 1 : 0);
    this.isLogFull =
      logFiles.bytes >= generations * this.#generationBytes ||
      logFiles.active.length >= 1.5 * this.#generationBytes;
    // More room on the disk can end the wait with no chore having run.
    if (wasFull && !this.isLogFull) queueMicrotask(() => this.#parts.onChoreEnd(undefined));
    if (this.#isRotationDue()) this.#rotation.start(isAwaited);
    if (this.#isCheckpointDue() || this.#staleIndexes.size > 0) this.#copying.start(isAwaited);
  }

  get hasRequest(): boolean {
    return this.#requestedCommit > this.#state.manifest.state.checkpointedCommit;
  }

  /** Has everything written so far go into the segments before long. */
  request(): void {
    this.#requestedCommit = this.#state.logFiles.active.lastCommit;
    this.review();
  }

  /** Moves everything written so far into the segments. */
  async checkpointAll(errand?: Errand): Promise<void> {
    const { logFiles, manifest } = this.#state;
    const commit = logFiles.active.lastCommit;
    this.#demandedCommit = Math.max(this.#demandedCommit, commit);
    while (this.#isRotationDue() && !this.#rotation.isStopped) await this.#rotation.finish();
    while (manifest.state.checkpointedCommit < commit && !this.#copying.isStopped) {
      errand?.check();
      await this.#copying.finish();
    }
  }

  noteStaleIndex(vbucket: VBucket): void {
    this.#staleIndexes.add(vbucket);
  }

  async stop(): Promise<void> {
    await Promise.all([this.#rotation.stop(), this.#copying.stop()]);
  }

  get #generationBytes(): number {
    return Math.min(this.generationBytesMax, this.#parts.reserve.generationBytes);
  }

  #isRotationDue(): boolean {
    const { active, generations } = this.#state.logFiles;
    if (active.length >= this.#generationBytes) return true;
    const sealedCommit =
      generations.at(-2)?.lastCommit ?? this.#state.manifest.state.checkpointedCommit;
    return Math.max(this.#demandedCommit, this.#requestedCommit) > sealedCommit;
  }

  #isCheckpointDue(): boolean {
    const { logFiles, manifest } = this.#state;
    const sealedCount = logFiles.generations.length - 1;
    if (sealedCount === 0) return false;
    if (this.#demandedCommit > manifest.state.checkpointedCommit) return true;
    const isWanted =
      this.hasRequest ||
      sealedCount > SEALED_GENERATIONS_MAX ||
      logFiles.bytes - logFiles.active.length >= this.#generationBytes;
    return isWanted && this.#parts.governor.mayCheckpoint();
  }

  /** Writes go on in the old generation until the new one is listed in the manifest. */
  async #rotate(): Promise<void> {
    const { logFiles, manifest } = this.#state;
    if (this.#nextGeneration === undefined) {
      const generation = manifest.state.nextGeneration;
      const next = logFiles.describe(generation, 0, 0);
      await logFiles.create(next, []);
      manifest.state.logs.push({ generation, length: 0 });
      manifest.state.nextGeneration++;
      this.#nextGeneration = next;
    }
    await this.#state.commitManifest(this.#parts.flusher.durableCommit);
    await this.#parts.switchLog(this.#nextGeneration);
    this.#nextGeneration = undefined;
  }

  async #maintain(): Promise<void> {
    await this.#rebuildIndexes();
    if (!this.#copying.isStopped && this.#isCheckpointDue()) await this.#checkpoint();
  }

  async #rebuildIndexes(): Promise<void> {
    const { runtime, place, health } = this.#state;
    for (const vbucket of this.#staleIndexes) {
      const { id, segment } = vbucket;
      try {
        segment.indexLength = await runtime.runJob('rebuildIndex', { place, vbucket: id, segment });
        this.#parts.maintenance.changed();
      } catch (error) {
        if (!(error instanceof CorruptionError)) throw error;
        health.notify(error);
      }
      this.#staleIndexes.delete(vbucket);
      if (this.#copying.isStopped) return;
    }
  }

  async #checkpoint(): Promise<void> {
    const { runtime, place, logFiles, vbuckets } = this.#state;
    const { maintenance } = this.#parts;
    const startedAt = runtime.clock.monotonic();
    const manifest = this.#state.manifest.state;
    const sealed = this.#oldestSealed();
    const { lastCommit, end } = sealed.at(-1)!;
    const logs = sealed.map(({ file, length }) => ({ generation: file.fileId, length }));
    await this.#parts.flusher.flush();

    const firstCommit = manifest.checkpointedCommit + 1;
    const { segments, tallies, damage } = await runtime.runJob('writeCheckpoint', {
      chain: { place, logs, firstCommit, durableCommit: lastCommit },
      segments: manifest.segments,
      tallies: manifest.tallies,
    });
    for (const { file, offset, reason } of damage) {
      this.#state.health.notify(new CorruptionError(file, offset, reason));
    }

    const writtenBytes = fileBytes(segments) - fileBytes(manifest.segments);
    await this.#parts.loadTurns.run(async () => {
      for (const vbucket of vbuckets) {
        vbucket.checkpointed(segments[vbucket.id]!, end);
        const pause = runtime.pacer.pause();
        if (pause !== undefined) await pause;
      }
    });
    for (const generation of sealed) generation.reader.close();
    logFiles.generations.splice(0, sealed.length);
    manifest.logs.splice(0, sealed.length);
    manifest.segments = segments;
    manifest.tallies = tallies;
    manifest.checkpointedCommit = lastCommit;
    // A commit that is already queued will store this too, and the catalog's records are now gone.
    this.#state.claimDurable(this.#parts.flusher.durableCommit);
    maintenance.changed(sealed.map(({ file }) => file.path));
    maintenance.bytesWritten += writtenBytes;
    this.checkpoints++;
    this.#parts.governor.checkpointed();
    publish(checkpoints, {
      folder: place.folder,
      durationMs: runtime.clock.monotonic() - startedAt,
      records: lastCommit - firstCommit + 1,
      writtenBytes,
    });
  }

  #oldestSealed(): Generation[] {
    // Two at once halve the syncs, but overwrites would swell the segments by as much.
    this.#isOverwriting = measureSpace(this.#state).logGarbage > this.#generationBytes / 2;
    let room =
      ((this.#isOverwriting ? 1 : GENERATIONS_IN_CHECKPOINT) - 0.5) * this.#generationBytes;
    return this.#state.logFiles.generations.slice(0, -1).filter((generation) => {
      const fits = room > 0;
      room -= generation.length;
      return fits;
    });
  }
}
