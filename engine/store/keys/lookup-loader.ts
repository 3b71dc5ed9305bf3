/** Loads a vBucket's key lookup the first time that it is needed, from its seqno index and its tail. */
import type { Segment } from '../../../format/manifest.js';
import { isProvisional } from '../../../format/record.js';
import {
  type EntryVisitor,
  type IndexEntry,
  isBareTombstone,
} from '../../../format/seqno-index.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { Tallies } from '../../../format/summary.js';
import type { KeyedPlace } from '../../../wal/folder/store-files.js';
import { KeyLookup, NO_SLOT } from '../../../wal/segments/key-lookup.js';
import { keyComparer } from '../../../wal/segments/segment-heads.js';
import { listSegment, type SegmentSource } from '../../../wal/segments/segment-reader.js';
import type { Health } from '../../../wal/tasks/health.js';
import { SerialQueue } from '../../../wal/tasks/serial-queue.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import { UNKNOWN_KIND } from './log-tail.js';
import { LookupBuilder } from './lookup-builder.js';
import { type Mending, SecondTry } from './mending.js';
import type { VBucket } from './vbucket.js';

/** An index takes at least this much for a record. */
const ENTRY_BYTES_MIN: number = 10;
const EXPECTED_KEYS_MAX: number = 2 ** 26;
const ENTRIES_PER_SLICE: number = 4096;

type LoadListener = (error: Error | undefined) => void;

interface LookupLoaderDeps {
  runtime: Runtime;
  health: Health;
  place: KeyedPlace;
  catalog: LiveCatalog;
  tallies: Tallies;
  vbucketCount: number;
  mending: Mending;
  /** The vBucket's seqno index could not be used, and should be written again. */
  onStaleIndex(vbucket: VBucket): void;
}

export class LookupLoader {
  /** Of the hashes in every lookup. */
  readonly seed: number;
  /** Loads run one at a time. Whatever moves records between files takes its turn here too. */
  readonly turns: SerialQueue = new SerialQueue();
  readonly #deps: LookupLoaderDeps;
  readonly #listeners: Map<VBucket, LoadListener[]> = new Map();
  /** These are not read again until something of theirs is mended or replaced. */
  readonly #damaged: Map<VBucket, CorruptionError> = new Map();

  constructor(deps: LookupLoaderDeps) {
    this.seed = deps.place.hashSeed;
    this.#deps = deps;
  }

  /** The lookup, if it can be had without waiting. */
  lookupOf(vbucket: VBucket): KeyLookup | undefined {
    if (vbucket.lookup === undefined && vbucket.assignedSeqno === 0)
      vbucket.lookup = new KeyLookup();
    return vbucket.lookup;
  }

  /** Calls `listener` in the tick in which the lookup appears, so nothing can jump ahead of it. */
  whenLoaded(vbucket: VBucket, listener: LoadListener): void {
    const waiting = this.#listeners.get(vbucket);
    if (waiting !== undefined) return void waiting.push(listener);
    const listeners = [listener];
    this.#listeners.set(vbucket, listeners);
    const tell = (error: Error | undefined): void => {
      this.#listeners.delete(vbucket);
      for (const each of listeners) each(error);
    };
    this.#loadPastDamage(vbucket, new SecondTry(this.#deps.mending), tell);
  }

  #loadPastDamage(vbucket: VBucket, secondTry: SecondTry, tell: LoadListener): void {
    const fail = (error: Error): void => {
      if (!secondTry.isWorthIt(error)) return tell(error);
      // Not in this turn, since the mend needs turns of its own.
      secondTry.after(error).then(() => this.#loadPastDamage(vbucket, secondTry, tell), tell);
    };
    void this.turns.run(async () => {
      try {
        if (this.#damaged.has(vbucket)) return fail(this.#damaged.get(vbucket)!);
        await this.#build(vbucket, vbucket.segment, (lookup) => {
          vbucket.lookup = lookup;
          tell(undefined);
        });
      } catch (cause) {
        const error = this.#deps.health.readFailure(cause);
        if (error instanceof CorruptionError) this.#damaged.set(vbucket, error);
        fail(error);
      }
    });
  }

  load(vbucket: VBucket): Promise<void> {
    if (this.lookupOf(vbucket) !== undefined) return Promise.resolve();
    return new Promise((resolve, reject) => {
      this.whenLoaded(vbucket, (error) => (error === undefined ? resolve() : reject(error)));
    });
  }

  /**
   * Gives the vBucket a rewrite of its segment. If it has a lookup, that serves until the new one is
   * ready. `alongside` is called in the tick of the change. The caller has a turn.
   */
  async takeRewrite(vbucket: VBucket, segment: Segment, alongside: () => void): Promise<void> {
    let isTaken = false;
    const take = (lookup: KeyLookup | undefined): void => {
      isTaken = true;
      alongside();
      vbucket.compacted(segment, lookup);
    };
    if (vbucket.lookup !== undefined && segment.id !== vbucket.segment.id) {
      // The next call to need the lookup loads it again, and hears of the trouble if that lasts.
      await this.#build(vbucket, segment, take).catch(
        (error: unknown) => isTaken && Promise.reject(error),
      );
    }
    if (!isTaken) take(undefined);
  }

  /** Makes the vBucket fail from now on, as if its load had met this damage. */
  condemn(vbucket: VBucket, error: CorruptionError): void {
    vbucket.lookup = undefined;
    this.#damaged.set(vbucket, error);
  }

  isFailing(vbucket: VBucket): boolean {
    return this.#damaged.has(vbucket);
  }

  /** The vBucket has a new segment or a mended record, so it may now be whole. */
  forgetDamage(vbucket: VBucket): void {
    this.#damaged.delete(vbucket);
  }

  sourceOf({ id: vbucket, segment: present }: VBucket, segment: Segment = present): SegmentSource {
    const { runtime, place } = this.#deps;
    return { disk: runtime.disk, pacer: runtime.pacer, place, vbucket, segment };
  }

  /** Visits the entry of each record that the lookup has, in a turn. One that is written meanwhile may be left out. */
  async listCurrent(vbucket: VBucket, visit: EntryVisitor): Promise<void> {
    await this.load(vbucket);
    const wasListed = await this.turns.run(async () => {
      const { lookup, tail } = vbucket;
      if (lookup === undefined) return false;
      const offer: EntryVisitor = (entry) =>
        lookup.slotOf(entry.hash, entry.offset) !== NO_SLOT && visit(entry);
      await listSegment(this.sourceOf(vbucket), offer);
      for (let index = 0; index < tail.count; index++) {
        offer(vbucket.tailEntry(index));
        if (index % ENTRIES_PER_SLICE === ENTRIES_PER_SLICE - 1)
          await this.#deps.runtime.pacer.pause();
      }
      return true;
    });
    if (!wasListed) return this.listCurrent(vbucket, visit);
  }

  /** `finish` is called in the tick of the last record, since more go on arriving meanwhile. */
  async #build(
    vbucket: VBucket,
    segment: Segment,
    finish: (lookup: KeyLookup) => void,
  ): Promise<void> {
    const { runtime, catalog, onStaleIndex } = this.#deps;
    const { tail } = vbucket;
    const reader = vbucket.readerOf(segment);
    const sameKey = keyComparer((into, offset) => {
      const { file, position } =
        offset < segment.length
          ? { file: reader, position: offset }
          : vbucket.locateInTail(offset, segment);
      return file.read(into, 0, into.length, position);
    });
    const builder = new LookupBuilder(this.#expectedKeys(vbucket, segment), sameKey);
    const { lookup } = builder;
    const belongs = ({ kind, collectionId }: IndexEntry): boolean =>
      !isProvisional(kind) && catalog.has(collectionId);
    /** Records that wait for their sync. No later record of their keys is written until they are shown. */
    const hidden: number[] = [];
    const addFromTail = (index: number): void => {
      const entry = vbucket.tailEntry(index, segment);
      if (entry.kind === UNKNOWN_KIND) {
        const { file, position } = vbucket.locateInTail(entry.offset, segment);
        throw new CorruptionError(file.path, position, 'bad record header');
      }
      if (!belongs(entry)) return;
      if (tail.isHidden(index)) hidden.push(index);
      else builder.put(entry);
    };
    const addShownSince = (): void => hidden.splice(0).forEach(addFromTail);

    try {
      const wasIndexed = await listSegment(this.sourceOf(vbucket, segment), (entry) => {
        if (!belongs(entry)) return;
        if (isBareTombstone(entry)) builder.remove(entry);
        else builder.put(entry);
      });
      if (!wasIndexed) onStaleIndex(vbucket);
      lookup.trim();
      for (let index = 0; index < tail.count; index++) {
        addFromTail(index);
        if (index % ENTRIES_PER_SLICE < ENTRIES_PER_SLICE - 1) continue;
        await runtime.pacer.pause();
        addShownSince();
      }
    } catch (error) {
      if (runtime.descriptors.relieve(error)) return this.#build(vbucket, segment, finish);
      throw error;
    } finally {
      reader.close();
    }
    finish(lookup);
  }

  /** Keys spread evenly. The bounds are for those that do not, and for counts that are wrong. */
  #expectedKeys({ tail, lookup }: VBucket, { indexLength }: Segment): number {
    if (lookup !== undefined) return lookup.count;
    const { tallies, vbucketCount } = this.#deps;
    const share = tallies.list().reduce((sum, tally) => sum + tally.documents, 0) / vbucketCount;
    const keys = Math.min(
      share + 3 * Math.sqrt(share),
      indexLength / ENTRY_BYTES_MIN + tail.count,
      EXPECTED_KEYS_MAX,
    );
    return keys > 0 ? Math.floor(keys) : 0;
  }
}
