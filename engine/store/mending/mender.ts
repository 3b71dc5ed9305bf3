/**
 * Follows up each damaged place that the store's health hears of, until it is mended or no longer
 * holds anything. Whoever has met the damage may wait for that.
 */
import type { Compactor } from '../../../compaction/compactor.js';
import type { RecordHeader } from '../../../format/record.js';
import type { CorruptionError } from '../../../format/storage-errors.js';
import { runFile, segmentFile } from '../../../wal/folder/store-files.js';
import { typedError } from '../../../wal/io/disk.js';
import type { LogFiles } from '../../../wal/log-files.js';
import { isOfUnreadableFrames } from '../../../wal/log-reader.js';
import type { RecordId } from '../../../wal/scrub/findings.js';
import { NO_SLOT } from '../../../wal/segments/key-lookup.js';
import type { SegmentLock } from '../background/segment-lock.js';
import type { Mending } from '../keys/mending.js';
import { isMalformed } from '../read/stored-record.js';
import { type FileMenderDeps, listedFile, patchFile, replaceFile } from './file-mender.js';
import { restoreFrames } from './frame-restorer.js';
import {
  type Donor,
  type MendOutcome,
  RecordMender,
  type RecordMenderDeps,
  type RecordRequest,
} from './record-mender.js';

const RETRY_MS_MIN: number = 250;
const RETRY_MS_MAX: number = 60_000;
/** With no other copy, nobody waits for a mend, and a short-lived reader leaves the folder as it is. */
const ALONE_MS: number = 10_000;

export interface MenderDeps extends RecordMenderDeps, FileMenderDeps {
  logFiles: LogFiles;
  segmentLock: SegmentLock;
  compactor: Compactor;
  /** There is damage that only a round of the scrubber can put a name to, or rule out. */
  onUnplaced(): void;
}

export class Mender implements Mending {
  /** Records and other places, since the store was opened. */
  mended: number = 0;

  readonly #deps: MenderDeps;
  readonly #records: RecordMender;
  readonly #ids: WeakMap<CorruptionError, RecordId> = new WeakMap();
  readonly #unplaced: WeakSet<CorruptionError> = new WeakSet();
  /** It lies in a run or between the log's records, so it does not outlive its file's place in the store. */
  readonly #transient: WeakSet<CorruptionError> = new WeakSet();
  readonly #mends: Map<string, Promise<MendOutcome>> = new Map();
  readonly #running: Set<Promise<unknown>> = new Set();
  #review: Promise<void> | undefined;
  #isReviewDue: boolean = false;
  #cancelReview: (() => void) | undefined;
  #retryMs: number = RETRY_MS_MIN;
  #isStopped: boolean = false;
  #isClosed: boolean = false;

  constructor(deps: MenderDeps) {
    this.#deps = deps;
    this.#records = new RecordMender(deps, (damage, id) => {
      this.attribute(damage, id);
      deps.health.noteIfDamage(damage);
    });
    if (deps.role.isReadOnly) return;
    deps.health.onDamage = (damage) => this.#takeOn(damage);
    for (const damage of deps.health.damage) this.#takeOn(damage);
  }

  get hasDonors(): boolean {
    return this.#records.donors.size > 0;
  }

  mayMend(damage: CorruptionError): boolean {
    return this.hasDonors || (!this.#deps.role.isReadOnly && this.#isOfLoggedHead(damage));
  }

  /** Those of the store's health, as far as they are known by their records. */
  get damagedRecords(): RecordId[] {
    return this.#deps.health.damage.flatMap((damage) => this.#ids.get(damage) ?? []);
  }

  /** Gives the function that takes the donor away. */
  addDonor(donor: Donor): () => void {
    this.#records.donors.add(donor);
    if (this.#deps.health.damage.length > 0) this.#reviewSoon();
    return () => void this.#records.donors.delete(donor);
  }

  /** For another copy. It never rejects. */
  async give(request: RecordRequest): Promise<Buffer | undefined> {
    if (this.#isClosed) return undefined;
    const given = this.#records.give(request);
    return this.#track(given.catch((error) => void this.#deps.health.noteIfDamage(error)));
  }

  attribute(damage: CorruptionError, { vbucket, seqno }: RecordId): void {
    this.#ids.set(damage, { vbucket, seqno });
  }

  /** Whether it is settled here, by its record, and not by whether the scrubber finds it again. */
  isFollowedUp(damage: CorruptionError): boolean {
    return this.#ids.has(damage) || isMalformed(damage);
  }

  async mend(damage: CorruptionError): Promise<boolean> {
    this.#deps.health.noteIfDamage(damage);
    if (isMalformed(damage) || this.#isClosed) return false;
    return this.#track(this.#mendInPlace(damage).catch(this.#report));
  }

  async valueOf({ vbucket, seqno }: RecordHeader): Promise<Buffer | undefined> {
    return (await this.mendRecord({ vbucket, seqno })).value;
  }

  /** Checks the record, and mends it if it is damaged. It never rejects. */
  mendRecord(id: RecordId): Promise<MendOutcome> {
    if (this.#isClosed) return Promise.resolve({ state: 'unmended' });
    const name = `${id.vbucket} ${id.seqno}`;
    const running = this.#mends.get(name);
    if (running !== undefined) return running;
    const mend = this.#records.mend(id).then((outcome) => {
      this.#mends.delete(name);
      this.#settle(id, outcome);
      return outcome;
    });
    this.#mends.set(name, mend);
    return this.#track(mend);
  }

  /** Ends the work in the background. Readers can still have records mended. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#cancelReview?.();
    await this.#review;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all(this.#running);
  }

  #takeOn(damage: CorruptionError): void {
    // At once, since a checkpoint may take the generation away.
    const id = this.#ids.get(damage) ?? this.#loggedAt(damage);
    if (id !== undefined) this.#ids.set(damage, id);
    else if (this.#isRunOrLog(damage.file)) this.#transient.add(damage);
    this.#reviewSoon();
  }

  #isRunOrLog(path: string): boolean {
    const { versions } = this.#deps;
    return (
      this.#isLog(path) ||
      versions.current.runs.some(({ id }) => runFile(versions.place, id).path === path)
    );
  }

  #isLog(path: string): boolean {
    return this.#deps.logFiles.generations.some(({ file }) => file.path === path);
  }

  #isOfLoggedHead({ file, reason }: CorruptionError): boolean {
    return reason === 'bad record header' && this.#isLog(file);
  }

  /** A checkpoint would put a damaged head of the log beyond the help of a copy that comes back. */
  get #mustKeepLog(): boolean {
    const { versions, health } = this.#deps;
    return (
      versions.current.membership.copies > 1 &&
      health.damage.some((damage) => this.#ids.has(damage) && this.#isOfLoggedHead(damage))
    );
  }

  async #mendInPlace(damage: CorruptionError): Promise<boolean> {
    const { health, versions } = this.#deps;
    if (health.failure === undefined && (await patchFile(this.#deps, damage)))
      return this.#noteMended(damage);
    if (isOfUnreadableFrames(damage) && (await this.#restoreFrames(damage)))
      return this.#noteMended(damage);
    const id = this.#ids.get(damage) ?? this.#loggedAt(damage) ?? (await this.#storedAt(damage));
    // If the file has been replaced, the record is now elsewhere.
    if (id === undefined) return listedFile(versions, damage.file) === undefined;
    this.#ids.set(health.damageAt(damage) ?? damage, id);
    const { state } = await this.mendRecord(id);
    return state !== 'lacking' && state !== 'unmended';
  }

  async #restoreFrames({ file, offset }: CorruptionError): Promise<boolean> {
    const { runtime, logFiles, commits, health } = this.#deps;
    const generation = logFiles.generations.find((each) => each.file.path === file);
    if (generation === undefined || !this.hasDonors || health.failure !== undefined) return false;
    const mendAt = async (at: number): Promise<boolean> => {
      const id = this.#loggedAt({ file, offset: at });
      return id !== undefined && (await this.mendRecord(id)).state === 'mended';
    };
    return restoreFrames({ disk: runtime.disk, logFiles, commits, mendAt }, generation, offset);
  }

  #loggedAt({ file, offset }: Pick<CorruptionError, 'file' | 'offset'>): RecordId | undefined {
    const { logFiles, vbuckets } = this.#deps;
    const generation = logFiles.generations.find((each) => each.file.path === file);
    if (generation === undefined) return undefined;
    const position = generation.positionOf(offset);
    const owner = vbuckets.find(
      ({ tail }) => tail.countBefore(position + 1) > tail.countBefore(position),
    );
    if (owner === undefined || position < generation.start || position >= generation.end)
      return undefined;
    return { vbucket: owner.id, seqno: owner.seqnoBefore(position + 1) };
  }

  async #storedAt({ file, offset }: CorruptionError): Promise<RecordId | undefined> {
    const { vbuckets, versions } = this.#deps;
    const owner = vbuckets.find(
      ({ id, segment }) => segmentFile(versions.place, id, segment.id).path === file,
    );
    const seqno = owner && (await this.#records.revisions.seqnoAt(owner, owner.segment.id, offset));
    return seqno === undefined ? undefined : { vbucket: owner!.id, seqno };
  }

  #settle(id: RecordId, { state }: MendOutcome): void {
    const { health, segmentLock, loader, vbuckets } = this.#deps;
    if (state === 'lacking' || state === 'unmended') return;
    for (const damage of health.damage) {
      const known = this.#ids.get(damage);
      const isSettled = known?.vbucket === id.vbucket && known.seqno === id.seqno;
      if (isSettled && !isMalformed(damage) && !loader.isFailing(vbuckets[id.vbucket]!))
        health.forgetDamage(damage);
    }
    if (state !== 'mended') return;
    this.mended++;
    // A checkpoint or a compaction that is under way may have copied the damaged bytes.
    void segmentLock.idle().then(() => this.mendRecord(id));
  }

  #noteMended(damage: CorruptionError): true {
    this.#deps.health.forgetDamage(damage);
    this.mended++;
    return true;
  }

  #reviewSoon(): void {
    this.#retryMs = RETRY_MS_MIN;
    if (this.#review === undefined) this.#schedule(0);
    else this.#isReviewDue = true;
  }

  #schedule(ms: number): void {
    if (this.#isStopped) return;
    this.#cancelReview?.();
    const start = (): void => {
      this.#isReviewDue = false;
      this.#review = this.#reviewAll().then(() => {
        this.#review = undefined;
        if (this.#deps.health.damage.length === 0) return;
        this.#schedule(this.#isReviewDue ? RETRY_MS_MIN : this.#retryMs);
        this.#retryMs = Math.min(RETRY_MS_MAX, 2 * this.#retryMs);
      });
    };
    const waitMs = this.hasDonors ? ms : Math.max(ms, ALONE_MS);
    this.#cancelReview = this.#deps.runtime.clock.after(waitMs, start, { keepAlive: false });
  }

  /** Records come first, since a checkpoint that retires a damaged log should find them whole. */
  async #reviewAll(): Promise<void> {
    const { health, runtime } = this.#deps;
    const superseded = new Map<number, RecordId[]>();
    const steps = [
      (damage: CorruptionError) => this.#mendInPlace(damage),
      (damage: CorruptionError) => this.#writeAnew(damage, superseded),
    ];
    const goesOn = (): boolean => !this.#isStopped && health.failure === undefined;
    for (const step of steps) {
      for (const damage of health.damage) {
        if (goesOn() && health.damageAt(damage) === damage && !isMalformed(damage))
          await step(damage).catch(this.#report);
        await runtime.pacer.pause();
      }
    }
    for (const [vbucket, ids] of superseded) {
      if (this.#mustKeepLog) return;
      if (goesOn()) await this.#deps.compactor.dropGarbageOf(vbucket).catch(this.#report);
      for (const id of ids) if (goesOn()) await this.mendRecord(id);
    }
  }

  /** For damage that is left. A record that no reader needs is added to `superseded`, by its vBucket. */
  async #writeAnew(damage: CorruptionError, superseded: Map<number, RecordId[]>): Promise<void> {
    if (this.#isLog(damage.file) && this.#mustKeepLog) return;
    const id = this.#ids.get(damage);
    if (id === undefined) {
      const isRetired = this.#transient.has(damage) && !this.#isRunOrLog(damage.file);
      if (isRetired || (await replaceFile(this.#deps, damage))) this.#noteMended(damage);
      else if (!this.#unplaced.has(damage)) this.#deps.onUnplaced();
      return void this.#unplaced.add(damage);
    }
    const vbucket = this.#deps.vbuckets[id.vbucket]!;
    await this.#deps.loader.load(vbucket);
    const isSuperseded = await this.#records.revisions.withSeqno(
      vbucket,
      id.seqno,
      (listed) =>
        listed && vbucket.lookup?.slotOf(listed.entry.hash, listed.entry.offset) === NO_SLOT,
    );
    if (isSuperseded) superseded.set(id.vbucket, [...(superseded.get(id.vbucket) ?? []), id]);
  }

  /** The damage stays in the store's health, and is tried again. */
  readonly #report = (cause: unknown): false => {
    if (!this.#isStopped) this.#deps.health.notify(this.#deps.health.noteIfBug(typedError(cause)));
    return false;
  };

  #track<Result>(work: Promise<Result>): Promise<Result> {
    this.#running.add(work);
    return work.finally(() => this.#running.delete(work));
  }
}
