/**
 * The keys of all documents and the entries of all indexes, in order: the runs have them as of the last
 * checkpoint, and the tail has what has changed since.
 *
 * Invariant: for each key, the newest source that has it says whether readers see a record of a
 * document under it. That document may have expired, and its collection may have been dropped.
 */
import type { Run } from '../../../format/manifest.js';
import { forEachEntry } from '../../../format/order/index-entry.js';
import { marksRemoval, spaceOf } from '../../../format/order/sort-key.js';
import { type RecordHeader, RecordKind } from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { errnoOf, typedError } from '../../../wal/io/disk.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { Mending } from '../keys/mending.js';
import type { ReadMeter } from '../keys/read-meter.js';
import { Gaps } from './gaps.js';
import type { PageSource } from './page-source.js';
import { StoredRun, type StoredRunDeps } from './stored-run.js';
import { TailKeys } from './tail-keys.js';
import type { TupleTable } from './tuple-table.js';

/** Expanded blocks may take this share of the record cache's size besides. */
const PAGES_SHARE: number = 1 / 8;
const PAGES_BYTES_MIN: number = 512 * 1024;

interface KeyOrderDeps {
  runtime: Runtime;
  health: Health;
  versions: Versions;
  meter: ReadMeter;
  mending: Mending;
  /** Makes the runs again from the segments, if they are gone or if `damaged` is still among them. */
  restore(damaged: Run | undefined): Promise<void>;
  /** Loads each vBucket that has a record of unknown kind, which has that mended. */
  loadDoubtful(): Promise<unknown>;
}

export class KeyOrder {
  readonly gaps: Gaps = new Gaps();
  /** A record in the log whose key is not known. Until it is checkpointed, no scan can be sure of its keys. */
  doubt: { commit: number; error: CorruptionError } | undefined;
  /** Those of the unique indexes that are in much use, by their spaces. They hear of every entry. */
  readonly tables: Map<number, TupleTable> = new Map();
  /** Rises each time that index entries are lost. */
  entryLosses: number = 0;
  /** Those of the losses that have taken an index off the manifest's list. */
  listChanges: number = 0;
  readonly #deps: KeyOrderDeps;
  readonly #runDeps: StoredRunDeps;
  /** Oldest first. Changes go to the last. */
  #tails: TailKeys[] = [new TailKeys()];
  #runs: Map<Run, StoredRun> = new Map();
  #listedRuns: readonly Run[] | undefined;
  #sources: readonly PageSource[] | undefined;
  /** The work that `sources` waits for. */
  #preparing: Promise<void> | undefined;
  #pagesBytes: number = 0;

  constructor(deps: KeyOrderDeps, cacheBytes: number) {
    this.#deps = deps;
    const pagesBytesMax = Math.max(PAGES_BYTES_MIN, PAGES_SHARE * cacheBytes);
    const onExpanded = (bytes: number): void => {
      if ((this.#pagesBytes += bytes) <= pagesBytesMax) return;
      for (const run of this.#runs.values()) run.forgetPages();
      this.#pagesBytes = bytes;
    };
    this.#runDeps = {
      readers: deps.runtime,
      place: deps.versions.place,
      meter: deps.meter,
      onExpanded,
    };
  }

  get memoryBytes(): number {
    const parts = [
      ...this.#runs.values(),
      ...this.tables.values(),
      ...this.#tails.map(({ changes }) => changes),
    ];
    return parts.reduce((sum, { memoryBytes }) => sum + memoryBytes, 0);
  }

  /** Notes a record for which `changesKeys` holds, in the tick in which readers come to see it. */
  changed(record: RecordHeader, key: Buffer, keyAt: number): void {
    const tail = this.#tails[this.#tails.length - 1]!;
    const { changes } = tail;
    changes.addRecord(record, key, keyAt);
    if (record.commit > tail.lastCommit) tail.lastCommit = record.commit;
    this.#sources = undefined;
    if (this.gaps.isEmpty || record.kind !== RecordKind.Mutation) return;
    const { bytes, starts } = changes.slice(changes.count - 1, changes.count);
    this.gaps.split(bytes, starts[0]!);
  }

  /** Notes the packed entries of a record, in the tick in which readers come to see it. */
  entriesChanged(entries: Buffer, commit: number): void {
    forEachEntry(entries, (at) => this.entryChanged(entries, at, commit));
  }

  entryChanged(bytes: Buffer, at: number, commit: number): void {
    const tail = this.#tails[this.#tails.length - 1]!;
    tail.changes.addPacked(bytes, at);
    if (this.tables.size > 0) this.tables.get(spaceOf(bytes, at))?.note(bytes, at);
    if (commit > tail.lastCommit) tail.lastCommit = commit;
    this.#sources = undefined;
    if (!this.gaps.isEmpty && !marksRemoval(bytes, at)) this.gaps.split(bytes, at);
  }

  /** Every index will have to be filled again. Writes wait until the manifest is saved, and says so. */
  loseEntries(): void {
    const { versions } = this.#deps;
    this.entryLosses++;
    this.tables.clear();
    if (versions.current.filledIndexes.length === 0) return;
    versions.stage({ filledIndexes: [] });
    this.listChanges++;
  }

  /** The log has gone on to a new generation, so the changes so far can be let go of together. */
  seal(): void {
    if (this.#tails.at(-1)!.changes.count > 0) this.#tails.push(new TailKeys());
  }

  /** Call it in the tick in which the current version gets other runs or a later checkpoint. */
  follow(): void {
    const { runs, checkpointedCommit, needsOrder } = this.#deps.versions.current;
    const firstKept = this.#tails.findIndex(({ lastCommit }) => lastCommit > checkpointedCommit);
    this.#tails = firstKept === -1 ? [new TailKeys()] : this.#tails.slice(firstKept);
    if (this.doubt !== undefined && this.doubt.commit <= checkpointedCommit) this.doubt = undefined;
    if (needsOrder) {
      this.gaps.clear();
      this.loseEntries();
    }
    for (const [run, stored] of this.#runs) if (!runs.includes(run)) stored.close();
    this.#runs = new Map(
      runs.map((run) => [run, this.#runs.get(run) ?? new StoredRun(this.#runDeps, run)]),
    );
    this.#listedRuns = runs;
    this.#sources = undefined;
  }

  /** Newest first. The list stays the same object until a key comes or goes. After a promise, it must be asked again. */
  sources(): readonly PageSource[] | Promise<void> {
    if (this.#sources !== undefined) return this.#sources;
    if (this.doubt !== undefined) return this.#removeDoubt(this.doubt.error);
    const wait = this.#preparing ?? this.#prepare();
    if (wait !== undefined) return wait;
    return (this.#sources = [
      ...this.#runs.values(),
      ...this.#tails.flatMap(({ sources }) => sources),
    ].reverse());
  }

  /** A run could not be read. If that is damage, it resolves once the runs have been made again. */
  async recover(source: PageSource, cause: unknown): Promise<void> {
    const [run] = [...this.#runs].find(([, stored]) => stored === source) ?? [];
    // The run has been merged away meanwhile.
    if (run === undefined) return;
    if (!(cause instanceof CorruptionError) && errnoOf(cause) !== 'EIO') throw typedError(cause);
    this.#deps.health.notify(typedError(cause));
    await this.#deps.restore(run);
  }

  /** Resolves once no run is being opened or sorted. A caller that was cancelled no longer waits for that. */
  async idle(): Promise<void> {
    await this.#preparing?.catch(() => undefined);
  }

  close(): void {
    for (const run of this.#runs.values()) run.close();
  }

  /** Throws the error unless another copy may have the records whose keys are not known. */
  #removeDoubt(error: CorruptionError): Promise<void> {
    if (!this.#deps.mending.hasDonors) throw error;
    return this.#deps.loadDoubtful().then(() => {
      if (this.doubt !== undefined) throw error;
    });
  }

  /** Starts the next piece of work that is needed, unless all can be done at once. */
  #prepare(): Promise<void> | undefined {
    const { versions, runtime, restore } = this.#deps;
    if (versions.current.needsOrder) return this.#waitFor(restore(undefined));
    if (this.#listedRuns !== versions.current.runs) this.follow();
    for (const run of this.#runs.values()) {
      if (!run.isOpen)
        return this.#waitFor(run.open().catch((cause: unknown) => this.recover(run, cause)));
    }
    for (const tail of this.#tails) {
      if (tail.isSorted) continue;
      const steps = tail.sort();
      if (!steps.next().done)
        return this.#waitFor(runtime.pacer.finish(steps).then(() => this.#sortLatecomers(tail)));
    }
    return undefined;
  }

  /** Writes go on during a long sort. Were their keys sorted in steps too, more would have come by then. */
  #sortLatecomers(tail: TailKeys): void {
    if (!tail.isSorted) Array.from(tail.sort(false));
  }

  #waitFor(work: Promise<void>): Promise<void> {
    return (this.#preparing = work.finally(() => (this.#preparing = undefined)));
  }
}
