/**
 * The one owner of an open store's manifest, and of the lifetime of each file that it lists.
 *
 * A version is the manifest's content at one moment, and never changes. An edit makes the next one.
 * Any save may store the current version at any time, so an edit must describe only what is already
 * true on disk. If a save fails, its edit stays current, and the next save stores it.
 *
 * Invariant: a file is removed only when neither the saved version, nor the current one, nor any
 * pin has it.
 */
import { invariant } from '../../format/invariant.js';
import type { Manifest } from '../../format/manifest.js';
import { InvariantError } from '../../format/storage-errors.js';
import { strayFiles } from '../folder/folder.js';
import {
  FIRST_SEGMENT_ID,
  filesOf,
  type KeyedPlace,
  sharedFilesOf,
  segmentAndIndex,
  type StoreFile,
} from '../folder/store-files.js';
import type { Disk } from '../io/disk.js';
import { Failpoint, reach } from '../tasks/failpoints.js';
import type { Health } from '../tasks/health.js';
import { SerialQueue } from '../tasks/serial-queue.js';
import { writeManifest } from './manifest-file.js';
import { writeSpareCodebooks } from './spare-codebooks.js';
import { checkSaveable, edited, type Version, type VersionEdit } from './version.js';

const FILE_FIELDS = ['logs', 'segments', 'tallies', 'runs', 'valueFiles', 'codebooks'] as const;
const IDS_RESERVED_AT_ONCE: number = 64;
const FILE_ID_MAX: number = 0xffff_ffff;

/** Keeps files of one version from being removed. */
export interface Pin {
  readonly version: Version;
  /** Lets go of one file, or of all. It may be called again. */
  release(path?: string): void;
}

export class Versions {
  readonly place: KeyedPlace;
  /** The size of one copy of the manifest on disk. */
  savedBytes: number;
  readonly #disk: Disk | undefined;
  readonly #health: Health;
  readonly #saves: SerialQueue = new SerialQueue();
  #current: Version;
  #saved: Version;
  /** What the spare copy of the codebooks is known to hold. */
  #spareCodebooks: Version['codebooks'] | undefined;
  #claim: (() => VersionEdit) | undefined;
  /** Files that the current version has dropped, and a manifest on disk may still list. */
  readonly #replaced: string[] = [];
  /** Files that no manifest on disk lists. */
  readonly #obsolete: Set<string> = new Set();
  /** The files of each pin, and the function that asks its holder to release it. */
  readonly #pins: Map<Set<string>, (() => void) | undefined> = new Map();
  #lastFileId: number;
  #reservedFileIds: number = 0;

  /** With no `disk`, as for a read-only store, versions are saved only in memory. */
  constructor(
    disk: Disk | undefined,
    folder: string,
    manifest: Manifest,
    bytes: number,
    health: Health,
  ) {
    this.place = { folder, storeId: manifest.storeId, hashSeed: manifest.hashSeed };
    this.savedBytes = bytes;
    this.#disk = disk;
    this.#health = health;
    this.#current = this.#saved = edited(manifest, manifest);
    this.#lastFileId = manifest.fileIdCeiling;
  }

  get current(): Version {
    return this.#current;
  }

  /** The version that both copies of the manifest hold. */
  get saved(): Version {
    return this.#saved;
  }

  /** Whether the current version says anything of the data files that the saved one does not. */
  get hasUnsavedFiles(): boolean {
    return FILE_FIELDS.some((field) => this.#saved[field] !== this.#current[field]);
  }

  get hasRemovableFiles(): boolean {
    return this.#removable().length > 0;
  }

  /** Makes the edit current, and leaves it to a later save. */
  stage(edit: VersionEdit): void {
    const before = this.#current;
    this.#current = this.#health.guard(() => edited(before, edit));
    const { place } = this;
    if ((edit.logs ?? edit.runs ?? edit.valueFiles) !== undefined) {
      const kept = new Set(sharedFilesOf(place, this.#current).map(({ path }) => path));
      for (const { path } of sharedFilesOf(place, before))
        if (!kept.has(path)) this.#replaced.push(path);
    }
    edit.segments?.forEach(({ id }, vbucket) => {
      const oldId = before.segments[vbucket]!.id;
      if (oldId === id) return;
      this.#replaced.push(...segmentAndIndex(place, vbucket, oldId).map(({ path }) => path));
    });
  }

  /** Makes the edit current at once, and resolves when both copies of the manifest hold it. */
  apply(edit: VersionEdit = {}): Promise<void> {
    this.stage(edit);
    return this.#saves.run(() => this.#save());
  }

  /** Writes both copies of the manifest and the spare codebooks again, whatever they are thought to hold. */
  saveAfresh(): Promise<void> {
    this.#spareCodebooks = undefined;
    return this.apply();
  }

  /** Has every later save also store what `claim` gives at that moment. */
  claimWithEachSave(claim: () => VersionEdit): void {
    this.#claim = claim;
  }

  /**
   * Keeps the current version's files for which `isNeeded` holds. A holder that may take any length
   * of time gives `onRecall`, and must release the pin as soon as that is called.
   */
  pin(isNeeded: (file: StoreFile) => boolean = () => true, onRecall?: () => void): Pin {
    const version = this.#current;
    const files = filesOf(this.place, version).filter(isNeeded);
    const paths = new Set(files.map(({ path }) => path));
    this.#pins.set(paths, onRecall);
    return {
      version,
      release: (path) => void (path === undefined ? this.#pins.delete(paths) : paths.delete(path)),
    };
  }

  /** Recalls the pins that allow it and that keep a file from being removed. */
  recallPins(): void {
    for (const [paths, onRecall] of this.#pins) {
      if ([...this.#obsolete].some((path) => paths.has(path))) onRecall?.();
    }
  }

  /**
   * An id salts its index's checksums, and an index is not synced. Were an id used twice, what is
   * left of an interrupted rewrite could pass for the index of a later one.
   */
  async newFileId(): Promise<number> {
    if (this.#reservedFileIds === 0) {
      if (this.#lastFileId + IDS_RESERVED_AT_ONCE > FILE_ID_MAX) {
        this.#lastFileId = FIRST_SEGMENT_ID;
      }
      await this.apply({ fileIdCeiling: this.#lastFileId + IDS_RESERVED_AT_ONCE });
      this.#reservedFileIds = IDS_RESERVED_AT_ONCE;
    }
    this.#reservedFileIds--;
    const id = ++this.#lastFileId;
    // An id can be in use only after the ids have wrapped round.
    const { segments, runs, valueFiles } = this.#current;
    return [segments, runs, valueFiles].some((files) => files.some((file) => file.id === id))
      ? this.newFileId()
      : id;
  }

  /** Gives up a new segment, finished or not, that no version will list. */
  abandonSegment(vbucket: number, segmentId: number): void {
    invariant(this.#current.segments[vbucket]!.id !== segmentId, 'no listed segment is abandoned');
    for (const { path } of segmentAndIndex(this.place, vbucket, segmentId))
      this.#obsolete.add(path);
  }

  /** Gives up a new run or value file, finished or not, unless the current version lists it. */
  abandonUnlessListed({ path }: StoreFile): void {
    if (!sharedFilesOf(this.place, this.#current).some((file) => file.path === path))
      this.#obsolete.add(path);
  }

  /** Gives up what a crash has left behind. No file may be in the making. */
  abandonStrays(): void {
    invariant(!this.hasUnsavedFiles, 'strays are judged by a saved version');
    if (this.#disk === undefined) return;
    for (const path of strayFiles(this.#disk, this.place.folder, this.#current)) {
      this.#obsolete.add(path);
    }
  }

  /** `remove` does the removing, on whichever thread suits the caller. */
  async removeObsolete(remove: (paths: string[]) => Promise<void>): Promise<void> {
    const paths = this.#removable();
    if (paths.length === 0) return;
    await reach(Failpoint.FileRemoval, paths);
    await remove(paths);
    for (const path of paths) this.#obsolete.delete(path);
  }

  #removable(): string[] {
    const pins = [...this.#pins.keys()];
    return [...this.#obsolete].filter((path) => !pins.some((paths) => paths.has(path)));
  }

  async #save(): Promise<void> {
    const { failure } = this.#health;
    // What is in memory cannot be trusted then, and the files are whole as the saved version has them.
    if (failure instanceof InvariantError) throw failure;
    const version = (this.#current = this.#health.guard(() => {
      const claim = { ...this.#claim?.(), sequence: this.#current.sequence + 1 };
      return checkSaveable(edited(this.#current, claim));
    }));
    if (this.#disk === undefined) return void (this.#saved = version);
    const replacedCount = this.#replaced.length;
    this.savedBytes = await writeManifest(this.#disk, this.place.folder, version);
    if (version.codebooks !== this.#spareCodebooks) {
      await writeSpareCodebooks(this.#disk, this.place.folder, version);
      this.#spareCodebooks = version.codebooks;
    }
    this.#saved = version;
    for (const path of this.#replaced.splice(0, replacedCount)) this.#obsolete.add(path);
  }
}
