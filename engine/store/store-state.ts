import type { Settings } from '../../format/manifest.js';
import { Tallies } from '../../format/summary.js';
import { vbucketOf } from '../../format/vbucket-hash.js';
import { CommitPositions } from '../../wal/commit-positions.js';
import { CachedFile } from '../../wal/descriptor-cache.js';
import type { FolderLock } from '../../wal/folder-lock.js';
import { LogFiles } from '../../wal/log-files.js';
import type { ManifestFile } from '../../wal/manifest-file.js';
import { segmentFile, type StorePlace } from '../../wal/store-files.js';
import { CasClock } from './cas-clock.js';
import { LiveCatalog } from './catalog.js';
import { FilePins } from './file-pins.js';
import type { Health } from './health.js';
import { KeyProbe } from './key-probe.js';
import type { Runtime } from './runtime.js';
import type { StoreObserver } from './store-observer.js';
import { ValueCache } from './value-cache.js';
import { VBucket } from './vbucket.js';

/** The data that the parts of an open store share. It starts as the last checkpoint left it. */
export class StoreState {
  readonly runtime: Runtime;
  readonly place: StorePlace;
  readonly lock: FolderLock;
  readonly manifest: ManifestFile;
  readonly health: Health;
  readonly catalog: LiveCatalog;
  readonly tallies: Tallies;
  readonly vbuckets: readonly VBucket[];
  readonly logFiles: LogFiles;
  readonly commits: CommitPositions;
  readonly casClock: CasClock;
  readonly probe: KeyProbe;
  readonly cache: ValueCache;
  readonly pins: FilePins = new FilePins();
  readonly observers: StoreObserver[] = [];
  /** The latest expiry of any document that a call has found expired. The clock may be behind it. */
  latestExpiryFound: number = 0;

  constructor(
    runtime: Runtime,
    folder: string,
    lock: FolderLock,
    manifest: ManifestFile,
    health: Health,
    cacheBytes: number,
  ) {
    const stored = manifest.state;
    this.runtime = runtime;
    this.place = { folder, storeId: stored.storeId };
    this.lock = lock;
    this.manifest = manifest;
    this.health = health;
    this.catalog = new LiveCatalog(stored.catalog);
    this.tallies = new Tallies(stored.tallies);
    this.cache = new ValueCache(cacheBytes);
    this.vbuckets = stored.segments.map(
      (segment, id) => new VBucket(id, segment, stored.failoverLogs[id]!, this.cache),
    );
    this.logFiles = new LogFiles(this.place, runtime);
    this.commits = new CommitPositions(() => stored.checkpointedCommit);
    this.casClock = new CasClock(stored.casCeiling);
    this.probe = new KeyProbe(runtime.randomBytes(4).readInt32LE());
  }

  get settings(): Settings {
    return this.manifest.state.settings;
  }

  readonly nowSeconds = (): number => Math.floor(this.runtime.clock.now() / 1000);

  /** If false, no document with this expiry is gone. If true, its key table has the answer. */
  mayHaveExpired(expiry: number): boolean {
    return expiry !== 0 && (expiry <= this.latestExpiryFound || expiry < this.nowSeconds());
  }

  /** Puts the key in `probe` and returns its vBucket. */
  aim(collectionId: number, key: string): VBucket {
    this.probe.setText(collectionId, key);
    return this.probedVbucket();
  }

  probedVbucket(): VBucket {
    const { probe, vbuckets } = this;
    return vbuckets[vbucketOf(probe.bytes, probe.length, vbuckets.length)]!;
  }

  /** Compaction replaces it, so it is good only until the next `await`. */
  segmentReaderOf(vbucket: VBucket): CachedFile {
    return (vbucket.segmentReader ??= new CachedFile(
      this.runtime,
      segmentFile(this.place, vbucket.id, vbucket.segment.id).path,
    ));
  }

  /** Notes in the manifest that the log is synced up to `durableCommit`. */
  claimDurable(durableCommit: number): void {
    // A catalog is published in the tick in which its record becomes durable, so these two agree.
    this.manifest.state.durableCommit = durableCommit;
    this.manifest.state.catalog = this.catalog.current;
  }

  commitManifest(durableCommit: number): Promise<void> {
    this.claimDurable(durableCommit);
    return this.manifest.commit();
  }

  close(): void {
    this.logFiles.closeReaders();
    for (const vbucket of this.vbuckets) vbucket.close();
  }
}
