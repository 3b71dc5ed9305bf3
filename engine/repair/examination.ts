/**
 * Reads every byte that a store relies on, one vBucket at a time, and passes judgement on each
 * document. It writes nothing. Memory holds the log, the maps of the value files, and the keys of
 * one vBucket.
 */
import { join } from 'node:path';
import type { Manifest, Settings } from '../../format/manifest.js';
import { ENTRIES_VBUCKET, NO_VBUCKET } from '../../format/record.js';
import { Tallies } from '../../format/summary.js';
import type { Disk } from '../../wal/io/disk.js';
import { indexFile, MANIFEST_NAMES, segmentFile } from '../../wal/folder/store-files.js';
import { ApartValues } from './apart-values.js';
import { Ceilings } from './ceilings.js';
import { type Content, Contents } from './contents.js';
import { FileFindings, type FindingListener, type Totals } from './findings.js';
import { forgivingDisk, type UnreadableListener } from './forgiving-disk.js';
import { forgivingReads, sortOldLog, walkOldSegment } from './format-1.js';
import { IndexCheck } from './index-check.js';
import { KnownCollections } from './known-collections.js';
import { LogContents } from './log-contents.js';
import { OrderCheck } from './order-check.js';
import { type Row, Standing } from './revision-table.js';
import { walkSegment } from './segment-walk.js';
import type { SeenRecord, Sighting } from './sighting.js';
import { checkSpare } from './spare-check.js';
import type { SortedLog } from './sorted-log.js';
import { type Survey, surveyPinned, surveyStore } from './survey.js';
import { VBucketHistory } from './vbucket-history.js';

/**
 * Takes a key's last revision: an intact document, or a tombstone, which has no `content` if its value
 * is damaged. Both are valid until the promise resolves.
 */
export type Keeper = (record: SeenRecord, content: Content | undefined) => Promise<void>;

export class Examination {
  readonly collections: KnownCollections;
  /** Complete once `run` has resolved. */
  readonly ceilings: Ceilings;
  readonly #disk: Disk;
  readonly #survey: Survey;
  readonly #log: SortedLog;
  readonly #contents: Contents;
  readonly #findings: FileFindings;
  readonly #listener: FindingListener;
  readonly #totals: Totals = { damage: 0, documents: 0, doubtful: 0, lost: 0, isComplete: true };
  /** What `stats()` would say, and what is there. */
  readonly #claimed: Tallies;
  readonly #counted: Tallies = new Tallies([]);

  /** Reads the manifest and the log. The caller keeps the folder's owners out, or has the files `pinned`. */
  static async begin(
    plain: Disk,
    folder: string,
    listener: FindingListener,
    pinned?: Manifest,
  ): Promise<Examination> {
    const findings = new FileFindings();
    const unreadableFiles = new Set<string>();
    const onUnreadable: UnreadableListener = (file, offset) => {
      unreadableFiles.add(file);
      findings.damage(file, offset, 'the disk cannot read this block');
    };
    const forgiving = forgivingDisk(plain, onUnreadable);
    const survey = pinned
      ? await surveyPinned(forgiving, folder, pinned, findings)
      : await surveyStore(forgiving, folder, findings);
    const disk = survey.isOld ? forgivingReads(forgiving, onUnreadable) : forgiving;
    const sortLog = survey.isOld ? sortOldLog : LogContents.read;
    const log = await sortLog(disk, survey, findings, unreadableFiles);
    const apart = await ApartValues.open(disk, survey, findings);
    return new Examination(disk, survey, log, apart, findings, listener);
  }

  private constructor(
    disk: Disk,
    survey: Survey,
    log: SortedLog,
    apart: ApartValues,
    findings: FileFindings,
    listener: FindingListener,
  ) {
    this.#disk = disk;
    this.#survey = survey;
    this.#log = log;
    this.#findings = findings;
    this.#listener = listener;
    this.collections = new KnownCollections(survey, log, findings);
    this.#contents = new Contents(apart, survey.codebooks, this.collections);
    this.ceilings = new Ceilings(survey.manifest);
    this.#claimed = new Tallies(survey.manifest?.tallies ?? []);
  }

  get settings(): Settings | undefined {
    return this.#survey.manifest?.settings;
  }

  /** A salvage has no use for index entries, since its copy makes its own. So it does not check them. */
  async run(salvage?: Keeper): Promise<Totals> {
    const disk = this.#disk;
    const { place, manifest } = this.#survey;
    const indexes = new IndexCheck(
      (salvage ? undefined : manifest)?.filledIndexes ?? [],
      this.collections,
    );
    for (const seen of this.#log.walk(ENTRIES_VBUCKET, this.#findings))
      indexes.addLogged(seen, this.#findings);
    const keep: Keeper | undefined = indexes.isNeeded
      ? async (record, content) => indexes.addRevision(record, content)
      : salvage;
    const order =
      manifest?.needsOrder === false
        ? await OrderCheck.begin({ disk, place, manifest }, this.collections, this.#findings)
        : undefined;
    const vbuckets = new Set([...this.#survey.segmentIds.keys(), ...this.#log.vbuckets]);
    vbuckets.delete(NO_VBUCKET);
    vbuckets.delete(ENTRIES_VBUCKET);
    if (this.#log.lastMissingCommit > 0) this.#totals.isComplete = false;
    for (const vbucket of [...vbuckets].sort((a, b) => a - b)) {
      const history = await this.#readHistory(vbucket, order);
      const hasNamelessLoss = history.namelessDocuments.some(
        ({ collectionId }) => !this.collections.isDropped(collectionId),
      );
      if (history.doubtBeforeCommit > 0 || hasNamelessLoss) this.#totals.isComplete = false;
      await this.#reportFiles();
      if (keep !== undefined) await this.#handOver(vbucket, history, keep);
      const { table } = history;
      for (let row = 0; row < table.count; row++) {
        if (!table.isLive(row)) continue;
        const isIntact = keep === undefined && table.revision(row).standing === Standing.Intact;
        await this.#judge(history, row, isIntact);
      }
    }
    await this.#reportFiles();
    if (this.#totals.damage === 0) {
      this.#checkTallies();
      if (indexes.isNeeded)
        await indexes.finish({ disk, place, manifest: manifest! }, this.#findings);
    }
    if (manifest !== undefined)
      await checkSpare(disk, this.#survey, this.#contents.usedCodebooks, this.#findings);
    await this.#reportFiles();
    return this.#totals;
  }

  async #readHistory(vbucket: number, order: OrderCheck | undefined): Promise<VBucketHistory> {
    const findings = this.#findings;
    const { lastMissingCommit } = this.#log;
    const history = new VBucketHistory(vbucket, this.#survey.manifest, findings);
    for (const walk of this.#segmentWalks(vbucket, findings)) {
      for await (const seen of walk) history.addFromSegment(seen, await this.#isReadable(seen));
    }
    await order?.check(vbucket, history);
    history.beginLog();
    for (const seen of this.#log.walk(vbucket, findings)) {
      if (seen.header !== undefined) this.#claimed.add(seen.header);
      history.addFromLog(seen, await this.#isReadable(seen), lastMissingCommit);
    }
    history.endLog(lastMissingCommit);
    history.commitPrepares(this.#claimed);
    return history;
  }

  async #isReadable(seen: Sighting): Promise<boolean> {
    if (seen.header === undefined) return false;
    if ((await this.#contents.of(seen, this.#findings)) !== undefined) return true;
    this.ceilings.noteUncopied(seen.header);
    return false;
  }

  /** A second pass. Each revision that it finds leaves the table, so those that remain are lost. */
  async #handOver(vbucket: number, history: VBucketHistory, keep: Keeper): Promise<void> {
    const { table } = history;
    const repeated = new FileFindings();
    const walks = [...this.#segmentWalks(vbucket, repeated), this.#log.walk(vbucket, repeated)];
    for (const walk of walks) {
      for await (const seen of walk) {
        if (seen.header === undefined) continue;
        const row = history.rowOf(seen);
        if (row === undefined) continue;
        const content = await this.#contents.of(seen, repeated);
        if (!table.isLive(row)) {
          // A tombstone is no reason to make a collection whose name is lost.
          if (this.collections.isNamed(seen.header.collectionId)) await keep(seen, content);
          else this.ceilings.noteUncopied(seen.header);
        } else {
          if (content === undefined || table.revision(row).standing !== Standing.Intact) continue;
          await keep(seen, content);
          await this.#judge(history, row, true);
        }
        table.setRevision(row, { standing: Standing.Blank, commit: 0, weight: 0 });
      }
    }
  }

  async #judge(history: VBucketHistory, row: Row, isIntact: boolean): Promise<void> {
    const { table } = history;
    const { collections } = this;
    const id = table.collectionId(row);
    if (collections.isDropped(id)) return;
    const { commit, weight } = table.revision(row);
    const tally = this.#counted.of(id);
    tally.documents++;
    tally.liveBytes += weight;

    if (isIntact) {
      this.#totals.documents++;
      const doubtBefore = Math.max(history.doubtBeforeCommit, collections.doubtBeforeCommit);
      if (commit >= doubtBefore && collections.isNamed(id)) return;
    }
    const type = isIntact ? 'doubtful' : 'lost';
    const { scope, name } = collections.placeOf(id);
    this.#totals[type]++;
    await this.#listener({ type, collection: `${scope}.${name}`, key: table.key(row).toString() });
  }

  #segmentWalks(vbucket: number, findings: FileFindings): AsyncGenerator<Sighting>[] {
    const { place, manifest, segmentIds } = this.#survey;
    return (segmentIds.get(vbucket) ?? []).map((id) => {
      if (this.#survey.isOld)
        return walkOldSegment(this.#disk, this.#survey, vbucket, id, findings);
      const files = {
        segment: segmentFile(place, vbucket, id),
        index: indexFile(place, vbucket, id),
        listed: manifest?.segments[vbucket],
        hashSeed: manifest?.hashSeed,
      };
      return walkSegment(this.#disk, files, findings);
    });
  }

  #checkTallies(): void {
    const file = join(this.#survey.place.folder, MANIFEST_NAMES[0]!);
    for (const scope of this.collections.catalog.scopes) {
      for (const { id, name } of scope.collections) {
        const [claimed, counted] = [this.#claimed, this.#counted].map((tallies) => {
          const { documents, liveBytes } = tallies.of(id);
          return `${documents} documents in ${liveBytes} bytes`;
        });
        if (claimed === counted) continue;
        const reason = `it counts ${claimed} for ${scope.name}.${name}, which has ${counted}`;
        this.#findings.damage(file, 0, reason);
      }
    }
  }

  async #reportFiles(): Promise<void> {
    for (const finding of this.#findings.take()) {
      if (finding.type === 'damage') this.#totals.damage++;
      await this.#listener(finding);
    }
  }
}
