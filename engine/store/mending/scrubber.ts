/**
 * Reads all of a store's files in the background, round after round, so that damage is found before a
 * reader needs the bytes and while another copy still has them. The worker thread does the reading.
 *
 * It pins no file. One that is replaced under it looks missing, and that step is taken again.
 */
import type { CorruptionError } from '../../../format/storage-errors.js';
import { filesOf } from '../../../wal/folder/store-files.js';
import { typedError } from '../../../wal/io/disk.js';
import type { LogFiles } from '../../../wal/log-files.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import {
  errorAt,
  FILE_COST_BYTES,
  type Finding,
  type RecordId,
} from '../../../wal/scrub/findings.js';
import { readScrubCursor, writeScrubCursor } from '../../../wal/scrub/scrub-cursor.js';
import type { SharedFile } from '../../../wal/scrub/scrub-files.js';
import type { SegmentCursor } from '../../../wal/scrub/scrub-segments.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Runtime } from '../../runtime/runtime.js';
import { isManifestOrSpare } from './file-mender.js';
import type { Mender } from './mender.js';

/** So that a short-lived reader starts no worker thread. */
const START_MS: number = 1000;
const STEPS_PER_SECOND: number = 4;
/** A step keeps checkpoints off the worker thread for as long as it takes. */
const STEP_BYTES_MAX: number = 4 * 1024 * 1024;
/** A round lasts at least as long as reading this much would, or a small store would be read without end. */
const ROUND_BYTES_MIN: number = 4 * 1024 ** 3;
const RETRY_MS: number = 30_000;

export interface ScrubStats {
  /** The rounds that have reached the store's end. */
  rounds: number;
  readBytes: number;
  /** The damaged places that are known and not yet mended, up to 1,000. */
  damaged: number;
  /** The records and other places that have been mended, whoever found them. */
  mended: number;
}

interface ScrubberDeps {
  runtime: Runtime;
  health: Health;
  versions: Versions;
  logFiles: LogFiles;
  mender: Mender;
  onStaleIndex(vbucket: number): void;
}

interface Round {
  startedAt: number;
  /** What was known then, and has not been found since. Undefined if an earlier owner began the round. */
  unconfirmed: Set<CorruptionError> | undefined;
}

export class Scrubber {
  /** Whether it has read the whole store since that was opened. */
  hasReadAll: boolean = false;

  readonly #deps: ScrubberDeps;
  readonly #bytesPerSecond: number;
  readonly #stepBytes: number;
  #rounds: number = 0;
  #readBytes: number = 0;
  /** Past the last vBucket, `vbucket` goes on to count the shared files. */
  #cursor: SegmentCursor | undefined;
  #round: Round | undefined;
  #unsavedBytes: number = 0;
  /** Whether the file says more than a missing one would. */
  #hasCursorFile: boolean = false;
  /** What the last owner knew to be damaged, and this one has yet to read. */
  #inherited: RecordId[] = [];
  #isRoundWanted: boolean = false;
  #isResting: boolean = false;
  #isStopped: boolean;
  #step: Promise<void> | undefined;
  #cancelStep: (() => void) | undefined;

  /** With a rate of 0 it does nothing. */
  constructor(deps: ScrubberDeps, bytesPerSecond: number, isEmpty: boolean) {
    this.#deps = deps;
    this.#bytesPerSecond = bytesPerSecond;
    this.#stepBytes = Math.min(STEP_BYTES_MAX, Math.ceil(bytesPerSecond / STEPS_PER_SECOND));
    this.#isStopped = bytesPerSecond === 0;
    this.#isResting = isEmpty;
    this.#schedule(isEmpty ? Math.max(START_MS, this.#msFor(ROUND_BYTES_MIN)) : START_MS);
  }

  stats(): ScrubStats {
    const { health, mender } = this.#deps;
    const [rounds, readBytes] = [this.#rounds, this.#readBytes];
    return { rounds, readBytes, damaged: health.damage.length, mended: mender.mended };
  }

  /** Has the next round start with no rest before it. */
  hurry(): void {
    if (this.#isResting) this.#schedule(0);
    else this.#isRoundWanted = true;
  }

  async stop(): Promise<void> {
    const { mender, health } = this.#deps;
    const wasRunning = !this.#isStopped;
    this.#isStopped = true;
    this.#cancelStep?.();
    await this.#step;
    const hasNews = this.#hasCursorFile || mender.damagedRecords.length > 0;
    if (!wasRunning || !hasNews || health.failure !== undefined) return;
    this.#cursor ??= this.#storedCursor();
    this.#save();
  }

  #msFor(bytes: number): number {
    return (1000 * bytes) / this.#bytesPerSecond;
  }

  #schedule(ms: number): void {
    if (this.#isStopped) return;
    const { runtime, health } = this.#deps;
    const start = (): void => {
      this.#isResting = false;
      if (health.failure !== undefined) return;
      this.#step = this.#takeStep().then(
        (waitMs) => {
          health.recovered(this);
          this.#schedule(waitMs);
        },
        (error: unknown) => {
          if (health.failure === undefined) health.troubled(this, typedError(error));
          this.#schedule(RETRY_MS);
        },
      );
    };
    this.#cancelStep?.();
    this.#cancelStep = runtime.clock.after(ms, start, { keepAlive: false });
  }

  /** Gives the time until the next. */
  async #takeStep(): Promise<number> {
    const { runtime, versions } = this.#deps;
    const { place, current } = versions;
    const from = (this.#cursor ??= this.#storedCursor());
    while (this.#inherited.length > 0 && !this.#isStopped)
      await this.#deps.mender.mendRecord(this.#inherited.pop()!);
    const round = (this.#round ??= this.#beginRound(from));
    const shared = from.vbucket - current.segments.length;
    const file = shared < 0 ? undefined : this.#sharedFiles()[shared];
    if (shared >= 0 && file === undefined) return this.#endRound(round);
    const { findings, readBytes, next } =
      file === undefined
        ? await this.#scrubSegments(from)
        : {
            ...(await runtime.runJob('scrubFile', { place, file })),
            next: { vbucket: from.vbucket + 1, seqno: 0 },
          };
    if (await this.#report(findings, round)) this.#moveTo(next, readBytes);
    this.#readBytes += readBytes;
    return this.#msFor(readBytes);
  }

  async #scrubSegments(
    from: SegmentCursor,
  ): Promise<{ findings: Finding[]; readBytes: number; next: SegmentCursor }> {
    const { runtime, versions, onStaleIndex } = this.#deps;
    const { place, current } = versions;
    const { segments, valueFiles } = current;
    const bytesMax = this.#stepBytes;
    const sources: { vbucket: number; segment: (typeof segments)[number] }[] = [];
    for (let vbucket = from.vbucket, cost = 0; vbucket < segments.length && cost < bytesMax;) {
      const segment = segments[vbucket]!;
      sources.push({ vbucket: vbucket++, segment });
      if (segment.id !== 0) cost += FILE_COST_BYTES;
    }
    const job = { place, sources, valueFiles, from, bytesMax };
    const scrubbed = await runtime.runJob('scrubSegments', job);
    for (const id of scrubbed.staleIndexes) {
      if (!this.#isStopped && versions.current.segments[id]!.id === segments[id]!.id)
        onStaleIndex(id);
    }
    return scrubbed;
  }

  /** Those that come and go most are last, so that they shift the places of few others. */
  #sharedFiles(): SharedFile[] {
    const { versions, logFiles } = this.#deps;
    const { place, current, savedBytes } = versions;
    const logs = logFiles.generations.map(({ file, length, lastCommit }, index, all) => {
      const firstCommit = (all[index - 1]?.lastCommit ?? current.checkpointedCommit) + 1;
      const listed = [{ generation: file.fileId, length }];
      return { chain: { place, logs: listed, firstCommit, durableCommit: lastCommit } };
    });
    return [
      { manifest: { bytes: savedBytes, hasCodebooks: current.codebooks.length > 0 } },
      ...current.valueFiles.map((values) => ({ values })),
      ...current.runs.map((run) => ({ run })),
      ...logs,
    ];
  }

  /** Gives false if the step has to be taken again. */
  async #report(findings: readonly Finding[], { unconfirmed }: Round): Promise<boolean> {
    if (findings.length === 0) return true;
    const { versions, health, mender } = this.#deps;
    const listed = new Set(filesOf(versions.place, versions.current).map(({ path }) => path));
    const isCurrent = ({ file }: Finding): boolean =>
      listed.has(file) || isManifestOrSpare(versions, file);
    if (!findings.every(isCurrent)) return false;
    for (const finding of findings) {
      if (this.#isStopped) return false;
      const damage = errorAt(finding);
      unconfirmed?.delete(health.damageAt(damage)!);
      // The mender reads a record again before it reports it, since a reader may have had it mended.
      if (finding.record === undefined) await mender.mend(damage);
      else await mender.mendRecord(finding.record);
    }
    return true;
  }

  #storedCursor(): SegmentCursor {
    const { runtime, versions } = this.#deps;
    const { part, seqno, damaged } = readScrubCursor(runtime.disk, versions.place.folder);
    this.#inherited = damaged.filter(({ vbucket }) => vbucket < versions.current.segments.length);
    this.#hasCursorFile = part > 0 || seqno > 0 || damaged.length > 0;
    return { vbucket: part, seqno };
  }

  #beginRound({ vbucket, seqno }: SegmentCursor): Round {
    const { runtime, health } = this.#deps;
    const isWhole = vbucket === 0 && seqno === 0;
    if (isWhole) this.#isRoundWanted = false;
    const unconfirmed = isWhole ? new Set(health.damage) : undefined;
    return { startedAt: runtime.clock.monotonic(), unconfirmed };
  }

  #endRound({ startedAt, unconfirmed }: Round): number {
    const { runtime, health, mender } = this.#deps;
    for (const damage of unconfirmed ?? []) {
      if (!mender.isFollowedUp(damage)) health.forgetDamage(damage);
    }
    this.hasReadAll ||= unconfirmed !== undefined;
    this.#rounds++;
    this.#round = undefined;
    this.#unsavedBytes = 0;
    this.#moveTo({ vbucket: 0, seqno: 0 }, this.#hasCursorFile ? this.#stepBytes : 0);
    this.#isResting = !this.#isRoundWanted;
    const restMs = startedAt + this.#msFor(ROUND_BYTES_MIN) - runtime.clock.monotonic();
    return this.#isResting ? Math.max(0, restMs) : 0;
  }

  /** A store that is read in one step needs no file to say where to go on. */
  #moveTo(cursor: SegmentCursor, readBytes: number): void {
    this.#cursor = cursor;
    if ((this.#unsavedBytes += readBytes) >= this.#stepBytes) this.#save();
  }

  #save(): void {
    const { runtime, versions, mender } = this.#deps;
    const { vbucket: part, seqno } = this.#cursor!;
    const known = [...mender.damagedRecords, ...this.#inherited];
    const damaged = [...new Map(known.map((id) => [`${id.vbucket} ${id.seqno}`, id])).values()];
    writeScrubCursor(runtime.disk, versions.place.folder, { part, seqno, damaged });
    this.#hasCursorFile = part > 0 || seqno > 0 || damaged.length > 0;
    this.#unsavedBytes = 0;
  }
}
