/**
 * Watches what is written to each collection, and gives it a codebook once it has enough documents
 * to draw one from. It gives it another if the documents change so much that this would pay.
 */
import type { Clock } from '../../../wal/io/clock.js';
import type { Codebook } from '../../../format/codec/codebook.js';
import { DICTIONARY_BYTES_MAX } from '../../../format/codec/dictionary.js';
import { draft, measure, type Sample, type Steps, train } from '../../../format/codec/training.js';
import type { StoredCodebook } from '../../../format/manifest.js';
import { SyncFailedError } from '../../../format/storage-errors.js';
import type { Tallies } from '../../../format/summary.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Pacer } from '../../../wal/tasks/pacer.js';
import { SerialQueue } from '../../../wal/tasks/serial-queue.js';
import type { LiveCatalog } from '../catalog/catalog.js';

const SAMPLES_MAX: number = 320;
/** A store whose log is very short, as in the crash harness, makes do with fewer. */
const SAMPLES_MIN: number = 20;
const GENERATION_BYTES_PER_SAMPLE: number = 4096;
const SAMPLE_BYTES_MAX: number = 512 * 1024;
/** One sample in this many is kept back, to try the codebook on documents that it has not seen. */
const SAMPLES_PER_TRIAL: number = 5;
const SAMPLING_COLLECTIONS_MAX: number = 8;
/** The writes between two looks at how a codebook is doing, and the factor between two tries that nothing prompts. */
const PATIENCE: number = 16;
const WORSENING: number = 1.2;
const NEW_SIZE_SHARE_MAX: number = 0.9;
const HOLD_MS_MAX: number = 250;

const CODEBOOKS_PER_COLLECTION_MAX: number = 8;
/** Of all of a store's codebooks, since each save of the manifest writes them. */
const CODEBOOK_BYTES_MAX: number = 1024 * 1024;
/** A new dictionary takes no more of the room that is left, so that many collections get one. */
const ROOM_SHARE: number = 1 / 16;
const DICTIONARY_BYTES_MIN: number = 256;

interface Sampling {
  samples: Sample[];
  /** Text counts as recurring only among different documents. */
  keys: Set<string>;
  bytes: number;
}

/** What the trainer remembers of one collection, since the store was opened. */
interface Watch {
  writes: number;
  /** Of the writes since the last look. */
  packedBytes: number;
  textBytes: number;
  /** These three count writes. */
  looksAt: number;
  triesAt: number;
  holdsAt: number;
  /** The writes to let pass after a try. It doubles with each. */
  rest: number;
  codebook: Codebook | undefined;
  sampling: Sampling | undefined;
}

interface CodebookTrainerDeps {
  clock: Clock;
  pacer: Pacer;
  health: Health;
  versions: Versions;
  catalog: LiveCatalog;
  tallies: Tallies;
  /** `holdsWriters` has become false. */
  onRelease(): void;
}

export class CodebookTrainer {
  readonly #deps: CodebookTrainerDeps;
  readonly #samplesWanted: number;
  readonly #watches: Map<number, Watch> = new Map();
  /** Oldest first. */
  readonly #sampling: Set<Watch> = new Set();
  readonly #trainings: SerialQueue = new SerialQueue();
  #isStopped: boolean = false;
  #cancelHold: (() => void) | undefined;

  constructor(deps: CodebookTrainerDeps, generationBytes: number) {
    this.#deps = deps;
    this.#samplesWanted = Math.min(
      SAMPLES_MAX,
      Math.max(SAMPLES_MIN, Math.floor(generationBytes / GENERATION_BYTES_PER_SAMPLE)),
    );
  }

  /**
   * A load waits for its collection's first codebook. It would otherwise starve the training, and
   * store tens of thousands of documents at three times their size.
   */
  get holdsWriters(): boolean {
    return this.#cancelHold !== undefined;
  }

  /** Notes a write of text or JSON. If it returns true, the caller passes that body to `sample`. */
  note(
    collectionId: number,
    key: string,
    codebook: Codebook | undefined,
    packedBytes: number,
    textBytes: number,
  ): boolean {
    const watch = this.#watches.get(collectionId) ?? this.#watch(collectionId, codebook);
    watch.codebook = codebook;
    watch.packedBytes += packedBytes;
    watch.textBytes += textBytes;
    if (++watch.writes >= watch.looksAt) this.#look(collectionId, watch);
    if (watch.writes === watch.holdsAt) this.#hold();
    const keys = watch.sampling?.keys;
    return keys !== undefined && keys.size < keys.add(key).size;
  }

  sample(collectionId: number, body: Buffer, isShapeable: boolean): void {
    const watch = this.#watches.get(collectionId)!;
    const sampling = watch.sampling!;
    const count = sampling.samples.push({ body, isShapeable });
    sampling.bytes += body.length;
    if (count < this.#samplesWanted && (count < SAMPLES_MIN || sampling.bytes < SAMPLE_BYTES_MAX))
      return;
    this.#endSampling(watch);
    watch.looksAt = Infinity;
    if (watch.triesAt === 0) watch.holdsAt = watch.writes + this.#samplesWanted;
    void this.#trainings.run(async () => {
      await this.#train(collectionId, watch.codebook, sampling.samples);
      if (watch.writes >= watch.holdsAt) this.#release();
      watch.holdsAt = Infinity;
      this.#rest(watch);
    });
  }

  /** Resolves when no codebook is being saved. */
  stop(): Promise<void> {
    this.#isStopped = true;
    return this.#trainings.idle();
  }

  #watch(collectionId: number, codebook: Codebook | undefined): Watch {
    for (const [id, other] of this.#watches) {
      if (this.#deps.catalog.has(id)) continue;
      this.#endSampling(other);
      this.#watches.delete(id);
    }
    const rest = PATIENCE * this.#samplesWanted;
    const [looksAt, triesAt] = codebook === undefined ? [0, 0] : [rest, Infinity];
    const watch = {
      writes: 0,
      packedBytes: 0,
      textBytes: 0,
      looksAt,
      triesAt,
      holdsAt: Infinity,
      rest,
      codebook,
      sampling: undefined,
    };
    this.#watches.set(collectionId, watch);
    return watch;
  }

  #look(collectionId: number, watch: Watch): void {
    const { writes, packedBytes, textBytes, codebook } = watch;
    const hasWorsened =
      codebook !== undefined &&
      1000 * packedBytes > WORSENING * codebook.stored.packedPermille * textBytes;
    // A load should not wait to be sampled, but collections that stay tiny must not take every place.
    const hasEnough =
      this.#sampling.size === 0 || this.#deps.tallies.of(collectionId).documents >= SAMPLES_MIN;
    watch.packedBytes = watch.textBytes = 0;
    watch.looksAt =
      writes + (codebook === undefined ? SAMPLES_MIN : PATIENCE * this.#samplesWanted);
    if (watch.sampling !== undefined || !hasEnough || !(hasWorsened || writes >= watch.triesAt))
      return;
    if (this.#roomFor(collectionId) === 0) return this.#rest(watch);
    if (this.#sampling.size === SAMPLING_COLLECTIONS_MAX) {
      // The oldest gives way only if it has all but stopped, or none would ever finish.
      const [oldest] = this.#sampling;
      if (writes % (PATIENCE * this.#samplesWanted) >= SAMPLES_MIN || writes < this.#samplesWanted)
        return;
      this.#endSampling(oldest!);
    }
    watch.sampling = { samples: [], keys: new Set(), bytes: 0 };
    this.#sampling.add(watch);
  }

  #hold(): void {
    this.#cancelHold ??= this.#deps.clock.after(HOLD_MS_MAX, () => this.#release());
  }

  #release(): void {
    this.#cancelHold?.();
    this.#cancelHold = undefined;
    this.#deps.onRelease();
  }

  #endSampling(watch: Watch): void {
    watch.sampling = undefined;
    this.#sampling.delete(watch);
  }

  #rest(watch: Watch): void {
    watch.packedBytes = watch.textBytes = 0;
    watch.looksAt = watch.writes + watch.rest;
    watch.triesAt = PATIENCE * watch.writes;
    watch.rest *= 2;
  }

  /** The longest that a new dictionary may be, or 0 if the collection can have no other codebook. */
  #roomFor(collectionId: number): number {
    const { codebooks } = this.#deps.versions.current;
    if (
      codebooks.filter((each) => each.collectionId === collectionId).length >=
      CODEBOOKS_PER_COLLECTION_MAX
    )
      return 0;
    const left = codebooks.reduce((room, each) => room - sizeOf(each), CODEBOOK_BYTES_MAX);
    const bytes = Math.min(DICTIONARY_BYTES_MAX, Math.floor(ROOM_SHARE * left));
    return bytes < DICTIONARY_BYTES_MIN ? 0 : bytes;
  }

  /** A store does as well without the codebook, so only a failure that stops all writes is reported. */
  async #train(
    collectionId: number,
    present: Codebook | undefined,
    samples: readonly Sample[],
  ): Promise<void> {
    const { pacer, health, versions, catalog } = this.#deps;
    try {
      const found = await pacer.finish(
        this.#unlessStopped(betterCodebook(present, samples, this.#roomFor(collectionId))),
      );
      if (
        found === undefined ||
        this.#isStopped ||
        health.failure !== undefined ||
        !catalog.has(collectionId)
      )
        return;
      const { codebooks, codebookCeiling } = versions.current;
      const number = codebookCeiling + 1;
      await versions.apply({
        codebooks: [...codebooks, { ...found, number, collectionId }],
        codebookCeiling: number,
      });
    } catch (error) {
      if (error instanceof SyncFailedError) health.fail(error);
      else health.noteIfBug(error);
    }
  }

  *#unlessStopped<Result>(steps: Steps<Result>): Steps<Result | undefined> {
    while (!this.#isStopped) {
      const { done, value } = steps.next();
      if (done) return value;
      yield;
    }
    return undefined;
  }
}

function* betterCodebook(
  present: Codebook | undefined,
  samples: readonly Sample[],
  dictionaryBytes: number,
): Steps<Omit<StoredCodebook, 'number' | 'collectionId'> | undefined> {
  if (dictionaryBytes === 0) return undefined;
  const isTrial = (_: Sample, index: number): boolean =>
    index % SAMPLES_PER_TRIAL === SAMPLES_PER_TRIAL - 1;
  const trials = samples.filter(isTrial);
  const findings = yield* train(
    samples.filter((sample, index) => !isTrial(sample, index)),
    dictionaryBytes,
  );
  const before = yield* measure(trials, present);
  const after = yield* measure(trials, draft(findings));
  if (after.packed >= NEW_SIZE_SHARE_MAX * before.packed) return undefined;
  return { ...findings, packedPermille: Math.ceil((1000 * after.packed) / after.text) };
}

function sizeOf({ dictionary, shapes }: StoredCodebook): number {
  return shapes.reduce(
    (sum, { names }) => sum + Buffer.byteLength(names.join('  ')),
    dictionary.length,
  );
}
