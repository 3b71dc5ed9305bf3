/**
 * What must be on disk before a store takes a write: a log that is safe to append to, and a manifest
 * that says the store is open and names a CAS that no write will pass.
 *
 * Opening a store needs none of it. So a store on a full disk opens and reads, and one that is only
 * read is never written to.
 */
import { removeFiles } from '../../wal/disk.js';
import type { Flusher } from '../../wal/flusher.js';
import { strayFiles } from '../../wal/folder.js';
import { type LogEnd, restartLog } from '../../wal/recovery.js';
import { withNewBranch } from './branches.js';
import { branchHistory } from './failover-log.js';
import type { StoreState } from './store-state.js';

/** After a crash, CAS values start at the ceiling, so they may be this far ahead of the clock. */
const LEASE_SECONDS: number = 30;
const RENEW_EARLY_SECONDS: number = 10;

export class WriteLease {
  /** The log writer is running. */
  hasBegun: boolean = false;
  readonly #state: StoreState;
  readonly #flusher: Flusher;
  readonly #startWriter: (link: number) => void;
  #end: LogEnd;
  #isPrepared: boolean = false;
  #ceilingSeconds: number = 0;

  constructor(
    state: StoreState,
    flusher: Flusher,
    end: LogEnd,
    startWriter: (link: number) => void,
  ) {
    this.#state = state;
    this.#flusher = flusher;
    this.#end = end;
    this.#startWriter = startWriter;
    flusher.startAt(end.durableCommit, end.durablePosition);
  }

  covers(nowMs: number): boolean {
    const ceiling = this.#ceilingSeconds;
    return nowMs < ceiling * 1000 && this.#state.casClock.casSeconds + 1 < ceiling;
  }

  isEndingAt(nowMs: number): boolean {
    return !this.covers(nowMs + RENEW_EARLY_SECONDS * 1000);
  }

  /** Each step leaves what a repeat needs, so this may fail anywhere and be called again. */
  async renew(): Promise<void> {
    const state = this.#state;
    const manifest = state.manifest.state;
    if (!this.#isPrepared) await this.#prepareLog();

    const casSeconds = Math.max(
      state.nowSeconds() + LEASE_SECONDS,
      state.casClock.casSeconds + 3,
      manifest.casCeiling.casSeconds,
    );
    manifest.casCeiling = { casSeconds, casNanos: 0 };
    await state.commitManifest(this.hasBegun ? this.#flusher.durableCommit : this.#end.lastCommit);

    if (!this.hasBegun) {
      const { disk } = state.runtime;
      this.#flusher.startAt(this.#end.lastCommit, state.logFiles.active.end);
      state.pins.discard(strayFiles(disk, state.place.folder, manifest));
      const strays = state.pins.removable();
      await removeFiles(disk, strays);
      state.pins.removed(strays);
      this.#startWriter(this.#end.link);
      this.hasBegun = true;
    }
    this.#ceilingSeconds = casSeconds;
  }

  /** Records a clean close. Everything is synced, and nothing more will be written. */
  async end(): Promise<void> {
    const { manifest, logFiles, casClock } = this.#state;
    for (const log of manifest.state.logs) {
      const generation = logFiles.generations.find(({ file }) => file.fileId === log.generation);
      log.length = generation?.length ?? 0;
    }
    manifest.state.casCeiling = { casSeconds: casClock.casSeconds, casNanos: casClock.casNanos };
    manifest.state.closed = true;
    await this.#state.commitManifest(this.#flusher.durableCommit);
  }

  async #prepareLog(): Promise<void> {
    const { runtime, logFiles, vbuckets } = this.#state;
    const manifest = this.#state.manifest.state;
    if (manifest.closed && manifest.logs.length > 0) manifest.logs.at(-1)!.length = 0;
    else this.#end = await restartLog(manifest, logFiles, this.#end);
    if (!manifest.closed) {
      branchHistory(
        runtime,
        manifest.failoverLogs,
        manifest.membership.epoch,
        (id) => vbuckets[id]!.summary.highSeqno,
      );
      for (const vbucket of vbuckets) vbucket.uuid = manifest.failoverLogs[vbucket.id]!.uuids[0]!;
    }
    manifest.branches = withNewBranch(runtime, manifest.branches, this.#end.lastCommit);
    manifest.closed = false;
    this.#isPrepared = true;
  }
}
