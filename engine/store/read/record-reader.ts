/**
 * Reads the records that a key lookup points at, and checks that each is the one that it should be.
 * A read that could block on the disk goes to the thread pool, and gives a promise.
 */
import { hashKey } from '../../../format/key-hash.js';
import { decodeRecordHeader, isProvisional, RecordKind } from '../../../format/record.js';
import { StorageError } from '../../../format/storage-errors.js';
import type { CachedFile } from '../../../wal/io/descriptor-cache.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import {
  FIRST_READ_BYTES_MAX,
  meetsCheck,
  NO_SLOT,
  type Slot,
} from '../../../wal/segments/key-lookup.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { KeyProbe } from '../keys/key-probe.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import { type Mending, SecondTry } from '../keys/mending.js';
import type { ReadMeter } from '../keys/read-meter.js';
import { MISS, type RecordCache } from '../keys/record-cache.js';
import type { VBucket } from '../keys/vbucket.js';
import { FoundRecord, type Later } from './found-record.js';
import type { Decoding } from './stored-record.js';

interface RecordReaderDeps {
  health: Health;
  versions: Versions;
  vbuckets: readonly VBucket[];
  loader: LookupLoader;
  meter: ReadMeter;
  cache: RecordCache;
  decoding: Decoding;
  mending: Mending;
}

export class RecordReader {
  cacheHits: number = 0;
  cacheMisses: number = 0;
  readonly #deps: RecordReaderDeps;
  /** What every read that does not wait gives. It is good only until the next one. */
  readonly #record: FoundRecord;
  readonly #scratch: Buffer = Buffer.allocUnsafeSlow(FIRST_READ_BYTES_MAX);

  constructor(deps: RecordReaderDeps) {
    this.#deps = deps;
    this.#record = new FoundRecord(deps.decoding);
  }

  /** The key's current record, if the cache has it. */
  peek(probe: KeyProbe): FoundRecord | undefined {
    const record = this.peekByHash(probe.hash);
    return record !== undefined && probe.isKeyOf(record, record.bytes, record.at)
      ? record
      : undefined;
  }

  /** The current record of one of the keys with this hash, if the cache has any. */
  peekByHash(hash: number): FoundRecord | undefined {
    const { cache, vbuckets, versions } = this.#deps;
    const at = cache.find(hash);
    if (at === MISS) return undefined;
    const record = this.#record.load(cache.ring, at);
    if (cache.isAging) {
      const front = cache.put(hash, cache.ring, at, record.length);
      record.load(cache.ring, front);
    }
    record.hash = hash;
    // Most hits need nothing of their vBucket, and a look at it would miss the processor's cache.
    if (record.isApart) this.#stamp(record, vbuckets[record.vbucket]!, hash, undefined, true);
    record.path = versions.place.folder;
    record.offset = 0;
    return record;
  }

  /** Takes what `wholeCopy` gave, for a key with this hash. */
  revive(bytes: Buffer, hash: number): FoundRecord {
    const record = new FoundRecord(this.#deps.decoding).load(bytes, 0);
    record.hash = hash;
    record.path = this.#deps.versions.place.folder;
    return record;
  }

  /** The key's current record, which may be a tombstone. The vBucket's lookup must be loaded. */
  find(
    vbucket: VBucket,
    probe: KeyProbe,
    isKept: boolean,
    secondTry?: SecondTry,
  ): Later<FoundRecord | undefined> {
    const slot = vbucket.lookup!.first(probe.hash);
    if (slot === NO_SLOT) return undefined;
    if (!this.#readsNow(vbucket)) {
      const wanted = probe.copy();
      return this.#findLater(vbucket, slot, wanted, isKept).catch((error: unknown) =>
        this.#findMended(error, vbucket, wanted, isKept, secondTry),
      );
    }
    try {
      return this.#findFrom(vbucket, slot, probe, isKept);
    } catch (error) {
      return this.#findMended(error, vbucket, probe.copy(), isKept, secondTry);
    }
  }

  /** Whether to read on this thread. A read in the pool could outlast the damage that a lookup relies on. */
  #readsNow({ lookup }: VBucket): boolean {
    return this.#deps.meter.beginRead(0) || lookup!.reliesOnDamage;
  }

  /** Throws the error unless a mend may help. */
  #findMended(
    error: unknown,
    vbucket: VBucket,
    probe: KeyProbe,
    isKept: boolean,
    secondTry: SecondTry = new SecondTry(this.#deps.mending),
  ): Promise<FoundRecord | undefined> {
    return secondTry.after(error).then(async () => {
      while (vbucket.lookup === undefined) await this.#deps.loader.load(vbucket);
      const found = this.find(vbucket, probe, isKept, secondTry);
      return found instanceof Promise ? found : found?.copy();
    });
  }

  #findLater(
    vbucket: VBucket,
    slot: Slot,
    wanted: KeyProbe,
    isKept: boolean,
  ): Promise<FoundRecord | undefined> {
    return this.#readAllLater(vbucket, slot, isKept).then((outcomes) => {
      const found = outcomes.find(
        (each) => each instanceof FoundRecord && wanted.isKeyOf(each, each.bytes, each.at),
      );
      const outcome = found ?? outcomes.find((each) => each instanceof Error);
      return outcome instanceof Error ? Promise.reject(outcome) : outcome;
    });
  }

  /** Like `find`, for a caller that cannot wait. */
  findNow(vbucket: VBucket, probe: KeyProbe): FoundRecord | undefined {
    const { id, lookup } = vbucket;
    // A caller that holds a key may have outlasted the lookup that it found the key in.
    if (lookup === undefined)
      throw new StorageError(
        `the keys of vBucket ${id} have to be loaded again, after a read that failed`,
      );
    this.#deps.meter.beginRead(0);
    return this.#findFrom(vbucket, lookup.first(probe.hash), probe, false);
  }

  /** The records of all the keys with this hash, each in an object of its own, or else why it could not be read. */
  withHash(vbucket: VBucket, hash: number): Later<(FoundRecord | Error)[]> {
    return (
      this.withHashIfWarm(vbucket, hash, false) ??
      this.#readAllLater(vbucket, vbucket.lookup!.first(hash), false)
    );
  }

  /** Like `withHash`, but it gives undefined in place of a promise. */
  withHashIfWarm(
    vbucket: VBucket,
    hash: number,
    isKept: boolean,
  ): (FoundRecord | Error)[] | undefined {
    const { decoding, cache } = this.#deps;
    const lookup = vbucket.lookup!;
    let slot = lookup.first(hash);
    if (slot !== NO_SLOT && !this.#readsNow(vbucket)) return undefined;
    const outcomes: (FoundRecord | Error)[] = [];
    for (; slot !== NO_SLOT; slot = lookup.next(slot)) {
      const record = new FoundRecord(decoding);
      const bytes = Buffer.allocUnsafe(lookup.readBytesAt(slot));
      const error = this.#readNow(record, vbucket, slot, bytes, 0, isKept);
      if (isKept && error === undefined && isCacheable(record))
        cache.put(hash, bytes, 0, record.length);
      outcomes.push(error ?? record);
    }
    return outcomes;
  }

  #findFrom(
    vbucket: VBucket,
    first: Slot,
    probe: KeyProbe,
    isKept: boolean,
  ): FoundRecord | undefined {
    const { cache } = this.#deps;
    const lookup = vbucket.lookup!;
    const record = this.#record;
    let failure: Error | undefined;
    for (let slot = first; slot !== NO_SLOT; slot = lookup.next(slot)) {
      const length = lookup.readBytesAt(slot);
      const isInRing = isKept && length <= cache.recordBytesMax;
      const at = isInRing ? cache.room(length) : 0;
      const error = this.#readNow(
        record,
        vbucket,
        slot,
        isInRing ? cache.ring : this.#scratch,
        at,
        isKept,
      );
      if (error !== undefined) {
        failure = error;
      } else if (probe.isKeyOf(record, record.bytes, at)) {
        if (isInRing && isCacheable(record)) cache.keep(probe.hash, record.length);
        return record;
      }
    }
    // A record that cannot be read has this key's hash, so it is all but certainly this key's.
    if (failure !== undefined) throw failure;
    return undefined;
  }

  /** Reads the slot's record to `bytes[at]`, and gives the error if that fails. */
  #readNow(
    record: FoundRecord,
    vbucket: VBucket,
    slot: Slot,
    bytes: Buffer,
    at: number,
    isKept: boolean,
  ): Error | undefined {
    const lookup = vbucket.lookup!;
    const { file, position } = vbucket.locate(lookup.offsetAt(slot));
    try {
      const count = file.read(bytes, at, vbucket.readBytesAt(slot), position);
      this.#deps.meter.endRead(count);
      record.placeHead(bytes, at, at + count);
    } catch (error) {
      return this.#deps.health.readFailure(error);
    }
    this.#stamp(record, vbucket, lookup.hashAt(slot), file, isKept);
    return this.#checkHead(record, position, lookup.checkAt(slot));
  }

  /** Every read starts in this tick, so together they show the keys as they are now. */
  #readAllLater(vbucket: VBucket, first: Slot, isKept: boolean): Promise<(FoundRecord | Error)[]> {
    const { cache, decoding } = this.#deps;
    const lookup = vbucket.lookup!;
    const reads: Promise<FoundRecord | Error>[] = [];
    for (let slot = first; slot !== NO_SLOT; slot = lookup.next(slot)) {
      const { file, position } = vbucket.locate(lookup.offsetAt(slot));
      const record = new FoundRecord(decoding);
      const check = lookup.checkAt(slot);
      this.#stamp(record, vbucket, lookup.hashAt(slot), file, isKept);
      const take = (bytes: Buffer): FoundRecord | Error => {
        record.placeHead(bytes, 0, bytes.length);
        const error = this.#checkHead(record, position, check);
        const isCurrent = error === undefined && record.shown === vbucket.shown;
        if (isKept && isCurrent && isCacheable(record))
          cache.put(record.hash, bytes, 0, record.length);
        return error ?? record;
      };
      reads.push(
        file
          .readAsync(Buffer.allocUnsafe(vbucket.readBytesAt(slot)), position)
          .then(take, (error: unknown) => this.#deps.health.readFailure(error)),
      );
    }
    return Promise.all(reads);
  }

  #stamp(
    record: FoundRecord,
    owner: VBucket,
    hash: number,
    file: CachedFile | undefined,
    isKept: boolean,
  ): void {
    record.owner = owner;
    record.hash = hash;
    record.file = file;
    record.moves = owner.moves;
    record.shown = owner.shown;
    record.isKept = isKept;
  }

  #checkHead(record: FoundRecord, position: number, check: number): Error | undefined {
    const { bytes, at, filledTo } = record;
    record.path = record.file!.path;
    record.offset = position;
    if (!decodeRecordHeader(bytes, at, record, filledTo)) {
      return this.#deps.health.readFailure(
        record.damage(filledTo === at ? 'the file is cut short' : 'bad record header'),
      );
    }
    const isExpected =
      record.vbucket === record.owner.id &&
      !isProvisional(record.kind) &&
      meetsCheck(record.seqno, check) &&
      record.hash ===
        hashKey(
          this.#deps.versions.place.hashSeed,
          record.collectionId,
          bytes,
          record.keyAt,
          record.keyLength,
        );
    return isExpected
      ? undefined
      : this.#deps.health.readFailure(record.damage('another record is in its place'));
  }
}

/**
 * It checks the value on the way. A tombstone may leave the lookup, which the cache would not hear
 * of, and a head that borrows is of no use away from its place in the log.
 */
function isCacheable(record: FoundRecord): boolean {
  return (
    record.kind === RecordKind.Mutation &&
    (record.isInValueFile || (record.isWhole && record.takeValue()))
  );
}
