/**
 * What must be on disk before a store takes a write: a log that is safe to append to, and a manifest
 * that says the store is open and names a CAS that no write will pass.
 *
 * Opening a store needs none of it. So a store on a full disk opens and reads, and one that is only
 * read is never written to.
 */
import { encodeFileHeader } from '../../../format/file-header.js';
import { applyPatch } from '../../../wal/io/file-patch.js';
import { invariant } from '../../../format/invariant.js';
import { isReplicaCopy } from '../../../format/manifest.js';
import type { Flusher } from '../../../wal/flusher.js';
import { removeFiles, rewritableSyncFailure, withFile } from '../../../wal/io/disk.js';
import type { LogFiles } from '../../../wal/log-files.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { type LogEnd, restartLog } from '../../../wal/recovery.js';
import { unixSeconds } from '../../../wal/io/clock.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import { withNewBranch } from '../history/branches.js';
import { branched, takeUuids } from '../history/failover-log.js';
import type { VBucket } from '../keys/vbucket.js';
import type { Role } from '../role.js';
import type { CasClock } from './cas-clock.js';

/** After a crash, CAS values start at the ceiling, so they may be this far ahead of the clock. */
const LEASE_SECONDS: number = 30;
const RENEW_EARLY_SECONDS: number = 10;

export interface WriteLeaseDeps {
  runtime: Runtime;
  role: Role;
  versions: Versions;
  logFiles: LogFiles;
  catalog: LiveCatalog;
  vbuckets: readonly VBucket[];
  casClock: CasClock;
}

export class WriteLease {
  /** The log writer is running. */
  hasBegun: boolean = false;
  /** The saved CAS ceiling, or 0 until the lease has begun. */
  ceilingSeconds: number = 0;
  readonly #deps: WriteLeaseDeps;
  readonly #flusher: Flusher;
  readonly #startWriter: (link: number) => void;
  #end: LogEnd;
  #isLogPrepared: boolean = false;

  constructor(
    deps: WriteLeaseDeps,
    flusher: Flusher,
    end: LogEnd,
    startWriter: (link: number) => void,
  ) {
    this.#deps = deps;
    this.#flusher = flusher;
    this.#end = deps.role.isReadOnly ? asSynced(end, deps.logFiles) : end;
    this.#startWriter = startWriter;
    flusher.startAt(this.#end.durableCommit, this.#end.durablePosition);
  }

  covers(nowMs: number): boolean {
    const ceiling = this.ceilingSeconds;
    return nowMs < ceiling * 1000 && this.#deps.casClock.casSeconds + 1 < ceiling;
  }

  isEndingAt(nowMs: number): boolean {
    return !this.covers(nowMs + RENEW_EARLY_SECONDS * 1000);
  }

  /** Each step leaves what a repeat needs, so this may fail anywhere and be called again. */
  async renew(): Promise<void> {
    const { runtime, versions, casClock } = this.#deps;
    if (!this.#isLogPrepared) await this.#prepareLog();
    const casSeconds = Math.max(
      unixSeconds(runtime.clock) + LEASE_SECONDS,
      casClock.casSeconds + 3,
      versions.current.casCeiling.casSeconds,
    );
    await versions.apply({ casCeiling: { casSeconds, casNanos: 0 } });
    if (!this.hasBegun) await this.#begin();
    this.ceilingSeconds = casSeconds;
  }

  /** Records a clean close. Nothing more may be written. */
  end(): Promise<void> {
    const { versions, logFiles, casClock } = this.#deps;
    invariant(
      this.#flusher.durableCommit === logFiles.active.lastCommit,
      'a store is marked closed only when its whole log is synced',
    );
    const lengthOf = (generation: number): number =>
      logFiles.generations.find(({ file }) => file.fileId === generation)?.length ?? 0;
    return versions.apply({
      closed: true,
      logs: versions.current.logs.map(({ generation }) => ({
        generation,
        length: lengthOf(generation),
      })),
      casCeiling: { casSeconds: casClock.casSeconds, casNanos: casClock.casNanos },
    });
  }

  async #prepareLog(): Promise<void> {
    const { runtime, role, versions, logFiles, vbuckets, catalog } = this.#deps;
    const { closed, logs } = versions.current;
    if (closed && logs.length > 0 && !role.isReadOnly) await this.#reopenLog();
    else this.#end = await restartLog(versions, logFiles, this.#end);

    const version = versions.current;
    const highSeqno = (id: number): number => vbuckets[id]!.summary.highSeqno;
    // A crash may have lost writes whose seqnos will now be given out again.
    const failoverLogs =
      closed || isReplicaCopy(version)
        ? version.failoverLogs
        : branched(runtime, version.failoverLogs, version.membership.epoch, highSeqno);
    versions.stage({
      closed: false,
      durableCommit: this.#end.lastCommit,
      catalog: catalog.current,
      failoverLogs,
      branches: withNewBranch(runtime, version.branches, this.#end.lastCommit),
    });
    takeUuids(vbuckets, failoverLogs);
    this.#isLogPrepared = true;
  }

  /**
   * A generation with no record may have lost its file, which is made again. A failed write may lie beyond
   * the closed log's length, and would be recovered once that is forgotten.
   */
  async #reopenLog(): Promise<void> {
    const { runtime, versions, logFiles } = this.#deps;
    const { disk } = runtime;
    for (const { file, isEmpty } of logFiles.generations) {
      if (isEmpty)
        await applyPatch(disk, { path: file.path, position: 0, bytes: encodeFileHeader(file) });
    }
    const { path } = logFiles.active.file;
    const { length } = versions.current.logs.at(-1)!;
    await withFile(disk, path, 'write', async (fd) => {
      if (length > 0 && disk.size(fd) > length) disk.truncate(fd, length);
      // A file that already has that length is synced too, since the close cut its padding with no sync.
      await disk.sync(fd).catch((cause) => Promise.reject(rewritableSyncFailure(path, cause)));
    });
    const { logs } = versions.current;
    // A length of 0 says that the generation is open, and ends where its frames do.
    versions.stage({ logs: logs.with(-1, { ...logs.at(-1)!, length: 0 }) });
  }

  async #begin(): Promise<void> {
    const { runtime, versions, logFiles, catalog } = this.#deps;
    const flusher = this.#flusher;
    flusher.startAt(this.#end.lastCommit, logFiles.active.end);
    // A catalog is published in the tick in which its record becomes durable, so these two agree.
    versions.claimWithEachSave(() => ({
      durableCommit: flusher.durableCommit,
      catalog: catalog.current,
    }));
    versions.abandonStrays();
    await versions.removeObsolete((paths) => removeFiles(runtime.disk, paths));
    this.#startWriter(this.#end.link);
    this.hasBegun = true;
  }
}

/**
 * A read-only store can make no frame more durable than it found it, so it counts them all. Should a
 * power cut take some, the next owner's branch starts before them, and a cursor past them is refused.
 */
function asSynced(end: LogEnd, { generations }: LogFiles): LogEnd {
  const durablePosition = generations.at(-1)?.end ?? 0;
  return { ...end, durableCommit: end.lastCommit, durablePosition, movingFrames: [] };
}
